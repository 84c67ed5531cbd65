import { patchData } from '../lock/data.ts';
import { Draft, type WriteContext } from '../lock/draft.ts';
import type { LockRecord } from '../lock/record.ts';
import type { HolderId } from '../lock/sightings.ts';
import { LockError } from '../protocol/errors.ts';
import { LIMITS } from '../protocol/limits.ts';
import type { Agenda } from './alarm.ts';
import type { Claim } from './claim.ts';

export interface Situation {
  readonly record: LockRecord;
  /** In the order of asking. */
  readonly claims: readonly Claim[];
  readonly incarnation: string;
  /** Other participants' holders that rule 2 lets go. */
  readonly expired: readonly HolderId[];
  /** False while the policy may be out of date. The waiters then promote themselves. */
  readonly mayPromote: boolean;
  /** `now`: only grants that are immediate. `no`: the lock refuses requests. */
  readonly admission: 'queue' | 'now' | 'no';
  readonly agenda: Agenda;
  readonly write: WriteContext;
}

export interface Plan {
  readonly draft: Draft;
  /** A write that only joins or leaves the queue `can-wait` for a slow holder's renewal. */
  readonly need: 'none' | 'can-wait' | 'urgent';
  /** Claims whose next beat the write carries. */
  readonly beats: readonly Claim[];
  /** Claims that wait, and still would after the write. */
  readonly blocked: ReadonlySet<Claim>;
}

function applyPatches(draft: Draft, claim: Claim): void {
  for (const { patch, settle } of claim.patches.pending) {
    const data = patchData(draft.data, patch);
    if (data) {
      draft.data = data;
    } else {
      const detail = `The data would exceed ${LIMITS.dataBytes} bytes as JSON. Nothing was changed.`;
      settle(new LockError('too-large', detail));
    }
  }
}

/** Folds all that is pending on one record into one write. */
export function planWrite(situation: Situation): Plan {
  const { record, claims, incarnation, expired, admission, agenda } = situation;
  const draft = new Draft(record, situation.write);
  const byEntry = new Map(claims.map((claim) => [claim.entryId, claim]));
  const beats: Claim[] = [];
  const renew = (claim: Claim): void => {
    draft.renew(claim.entryId, claim.nextBeat);
    beats.push(claim);
  };
  const promote = (): void => {
    if (situation.mayPromote) draft.promote();
  };
  let urgent = expired.length > 0;
  let queueChanged = false;

  for (const holder of record.state.holders) {
    if (holder.incarnation !== incarnation) continue;
    const claim = byEntry.get(holder.id);
    if (!claim || claim.phase === 'ending') {
      if (claim && !agenda.due(claim.freeAt)) continue;
      if (claim?.abandoned) draft.evict(holder.id);
      else draft.release(holder.id);
    } else {
      applyPatches(draft, claim);
      if (claim.patches.pending.size === 0 && !agenda.due(claim.renewAt)) continue;
      renew(claim);
    }
    urgent = true;
  }
  for (const id of expired) draft.evict(id);

  const queued: Claim[] = [];
  for (const waiter of record.state.waiters) {
    if (waiter.incarnation !== incarnation) continue;
    const claim = byEntry.get(waiter.id);
    if (claim?.phase === 'waiting') {
      queued.push(claim);
    } else {
      draft.release(waiter.id);
      queueChanged = true;
    }
  }
  promote();

  const holds = (claim: Claim): boolean => draft.holders.some(({ id }) => id === claim.entryId);
  for (const claim of queued) {
    if (claim.mayQueue || holds(claim)) continue;
    draft.release(claim.entryId);
    promote();
    queueChanged = true;
  }

  let open = admission !== 'no';
  for (const claim of claims) {
    if (!open) break;
    if (claim.phase !== 'waiting' || claim.recorded) continue;
    const result = draft.join(claim.applicant(record), claim.mayQueue && admission === 'queue');
    if (result === 'refused') {
      // Nobody passes a request that waits here for room in the record.
      open = !claim.mayQueue;
    } else {
      beats.push(claim);
      queueChanged = true;
    }
  }

  // With a new beat in the write that promotes it, an old waiter needs no write of its own.
  for (const claim of queued) if (holds(claim)) renew(claim);

  const holding = new Set(draft.holders.map((holder) => holder.id));
  const blocked = claims.filter(
    ({ phase, entryId }) => phase === 'waiting' && !holding.has(entryId),
  );
  const need = urgent || draft.grants > 0 ? 'urgent' : queueChanged ? 'can-wait' : 'none';
  return { draft, need, beats, blocked: new Set(blocked) };
}
