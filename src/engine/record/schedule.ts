// When a record is next read, watched or given up. A moment that has passed means at once.
import { waitersInOrder } from '../../lock/describe.ts';
import { isIdle } from '../../lock/record.ts';
import { least } from '../alarm.ts';
import type { HolderTimes } from '../liveness/expiry.ts';
import type { RecordState } from './state.ts';

/** A held key is watched only after this long. Most are released sooner, and never need a watch. */
const KEY_WATCH_DELAY_MS = 250;

/** A driver stays this long after its last use, and a lease duration more if it has a watch. */
const LINGER_MS = 1500;

/** A key's driver stays only this long if staying would probably cost more than it saves. */
const SHORT_LINGER_MS = 10;

/** To hear of this many changes of a key costs more than to read and watch it anew. */
const UNUSED_COPIES = 64;

/** An idle connection closes after 50 s. The first waiter reads this often to keep its own open. */
const KEEP_WARM_MS = 45_000;

/** A key is more often new than not, so its record is made without a read first. */
export function createsKey({ cache, claims }: RecordState): boolean {
  return !cache.copy && cache.address.key !== undefined && claims.anyWaiting;
}

/** Whether all that is left is to take out an attached entry, and nobody waits for that. */
export function needsTurn(state: RecordState, now: number): boolean {
  const { record, cache, claims, reads, releases, self } = state;
  const { holders = [], waiters = [] } = record?.state ?? {};
  if (!holders.some((one) => one.attached && one.incarnation === self.incarnation)) return false;
  if (waiters.length + reads.size + releases.size > 0 || claims.anyAwaitsRemoval) return false;
  // A write that is refused might keep its turn for good.
  if (cache.failure && cache.failure.code !== 'unavailable') return false;
  for (const { phase, windows } of claims.all()) {
    if (phase !== 'ending' || now < windows.endAt) return false;
  }
  return true;
}

/** A silent watch may be dead, so a late renewal or a long silence is checked with a read. */
function doubtsWatchAt(
  { cache, readAt, durationMs }: RecordState,
  others: readonly HolderTimes[],
): number {
  const lateAt = least(others, ({ overdueAt }) =>
    overdueAt > readAt ? overdueAt : readAt + durationMs / 5,
  );
  return Math.min(cache.heardAt + durationMs, lateAt);
}

function keepsWarmAt({ record, cache, self }: RecordState, now: number): number {
  const at = cache.confirmed.sentAt + KEEP_WARM_MS;
  if (!record) return Infinity;
  return at > now || waitersInOrder(record)[0]?.incarnation === self.incarnation ? at : Infinity;
}

/** `isWanted` says that a refusal waits for a read to confirm it. */
export function readAt(
  state: RecordState,
  others: readonly HolderTimes[],
  isWanted: boolean,
  now: number,
): number {
  const { cache, claims, reads, writer, witness } = state;
  if (cache.reading) return Infinity;
  const waits = claims.anyWaiting;
  const isAttentive = waits || state.observers > 0 || witness.isNamedIn(state.record);
  const isNeeded =
    isWanted ||
    reads.needRead ||
    (writer.unsure && claims.size === 0) ||
    (isAttentive && !cache.copy && !createsKey(state));
  const at = Math.min(
    isNeeded ? now : (cache.outdatedAt ?? Infinity),
    isAttentive && cache.copy ? doubtsWatchAt(state, others) : Infinity,
    waits ? keepsWarmAt(state, now) : Infinity,
    witness.readAt(cache.confirmed.sentAt),
    state.link?.readAt ?? Infinity,
  );
  return Math.max(at, cache.reads.retryAt);
}

export function watchAt(state: RecordState, others: readonly HolderTimes[]): number {
  const { cache, claims } = state;
  if (cache.watching) return cache.watchLagsAt;
  if (!cache.copy || !(state.follows || state.takesPart)) return Infinity;
  if (state.follows) return -Infinity;
  if (cache.address.key === undefined) return cache.writing ? Infinity : -Infinity;
  // A claim that is merely slow gets no watch: a store under load must not be given more to do.
  if (others.length > 0 || claims.anyAnnounced) return -Infinity;
  const heldAt = least(claims.active, (claim) =>
    claim.phase === 'held' ? claim.grantedAt : Infinity,
  );
  return heldAt + KEY_WATCH_DELAY_MS;
}

/** Whether one write made the key and a second released it. Most such keys are never used again. */
function wasTakenOnce({ cache, record }: RecordState): boolean {
  if (cache.address.key === undefined || cache.watching || cache.calls !== 2) return false;
  return record?.state.transitions === 1 && isIdle(record);
}

/** Whether others keep a key busy, and each holder that its last use found has shown life since. */
function isBusyElsewhere(state: RecordState, others: readonly HolderTimes[]): boolean {
  const { cache, unusedCopies, usedAt } = state;
  if (cache.address.key === undefined || unusedCopies < UNUSED_COPIES) return false;
  return others.every(({ beatSeenAt }) => beatSeenAt > usedAt);
}

/** The driver outlasts a holder that it has seen, so that a mere try clears a dead one. */
export function closeAt(state: RecordState, others: readonly HolderTimes[]): number {
  const { cache, claims, reads, releases, writer } = state;
  if (state.observers + reads.size + releases.size > 0 || cache.writing) return Infinity;
  if (state.link) return Infinity;
  let keptUntil = -Infinity;
  for (const claim of claims.size > 0 ? claims.all() : []) {
    if (claim.phase !== 'ending') return Infinity;
    keptUntil = Math.max(keptUntil, claim.keptUntil);
  }
  if (cache.expiry.holders.some(({ holder }) => holder && state.witness.doubts(holder)))
    return Infinity;
  const refused = cache.failure !== undefined && cache.failure.code !== 'unavailable';
  if (!refused && (state.engaged || writer.unsure)) return Infinity;
  if (wasTakenOnce(state) || isBusyElsewhere(state, others))
    return Math.max(state.usedAt + SHORT_LINGER_MS, cache.quietUntil, keptUntil);
  const durations = others.map((holder) => (holder.shortLived ? holder.durationMs : 0));
  const lingerMs = LINGER_MS + (cache.watching ? Math.max(state.durationMs, ...durations) : 0);
  return Math.max(state.usedAt + lingerMs, cache.quietUntil, keptUntil);
}
