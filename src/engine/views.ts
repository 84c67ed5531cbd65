import { describeHolders, describeWaiters, waitersInOrder } from '../lock/describe.ts';
import { FOREIGN } from '../lock/sightings.ts';
import type { ElectionInfo, HoldInfo, LockInfo } from '../protocol/wire.ts';
import type { Context } from './context.ts';
import type { Session } from './session.ts';

export function lockInfo(session: Session): LockInfo | undefined {
  const { record } = session;
  if (!record) return undefined;
  const { name, key } = session.replica.address;
  const { declared, policy, data } = record;
  const holders = describeHolders(record);
  return { name, key, declared, policy, holders, waiters: describeWaiters(record), data };
}

export function unknownElection(name: string): ElectionInfo {
  const nobody = { leader: null, isLeader: false, token: null, validForMs: 0, value: null };
  return { name, ...nobody, candidates: [], stale: true };
}

/** `lent` is this participant's own window, if it leads. */
export function electionInfo(
  context: Context,
  session: Session,
  lent: HoldInfo | undefined,
): ElectionInfo {
  const { record, replica } = session;
  const unknown = unknownElection(replica.address.name);
  const waiting = record ? waitersInOrder(record).map((waiter) => waiter.identity) : [];
  if (lent) {
    const own = record?.state.holders.find(({ token }) => token === lent.token);
    return {
      ...unknown,
      leader: context.identity,
      isLeader: true,
      token: lent.token,
      validForMs: lent.validForMs,
      value: own?.value ?? null,
      candidates: [...new Set([context.identity, ...waiting])],
      stale: false,
    };
  }
  if (!record || !session.fresh) return unknown;

  // A holder whose window must have ended is no leader, though its entry still blocks.
  const now = context.clock.now();
  const live = new Set(
    replica.sightings.holders.filter(({ silentAt }) => now < silentAt).map(({ id }) => id),
  );
  const holder = record.state.holders.find(
    ({ id, mode, tombstone, incarnation }) =>
      !record.foreign &&
      live.has(id) &&
      mode === 'exclusive' &&
      !tombstone &&
      (incarnation !== context.incarnation || session.holds(id)),
  );
  const leader = (live.has(FOREIGN) ? record.foreign : holder)?.identity;
  return {
    ...unknown,
    leader: leader ?? null,
    token: holder?.token ?? null,
    value: holder?.value ?? null,
    candidates: [...new Set(leader === undefined ? waiting : [leader, ...waiting])],
    stale: false,
  };
}
