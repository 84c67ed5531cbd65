import type { LockRecord } from '../../lock/record.ts';
import { isGroupFull } from '../../lock/shards.ts';
import { LockError, invalid } from '../../protocol/errors.ts';
import { GROUP_LIMITS } from '../../protocol/groups.ts';
import type { Claim } from './claim.ts';
import type { Claims } from './claims.ts';

function notHoldable(name: string): LockError {
  const detail = `"${name}" has spec.shards, so it can't be held. Join it with POST /v1/groups/${name}/join.`;
  return invalid('name', detail);
}

function full(name: string): LockError {
  const detail = `"${name}" has ${GROUP_LIMITS.members} members, the most that a group may have. Split the work among several groups.`;
  return new LockError('too-many', detail);
}

/**
 * Adds to `refusals` the waits that a group rules out: a lock with shards takes only members, and a
 * group only so many.
 */
export function withGroupRefusals(
  { policy, state }: LockRecord,
  claims: Claims,
  refusals: Map<Claim, LockError> | undefined,
): Map<Claim, LockError> | undefined {
  const isFull = isGroupFull(state.holders, state.waiters);
  if (policy.shards === undefined && !isFull) return refusals;
  const all = new Map(refusals);
  for (const claim of claims.all()) {
    const { phase, member, recorded, spec } = claim;
    if (phase !== 'waiting') continue;
    if (!member && policy.shards !== undefined) all.set(claim, notHoldable(spec.name));
    else if (member && isFull && !recorded) all.set(claim, full(spec.name));
  }
  return all;
}
