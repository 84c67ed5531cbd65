import type { HolderInfo, WaiterInfo } from '../protocol/wire.ts';
import { type Entry, type Holder, isTombstone, knownToken, witnessesOf } from './entry.ts';
import { servingOrder } from './order.ts';
import type { LockRecord } from './record.ts';
import { isPartial, tokenOf } from './votes.ts';

export function waitersInOrder({ policy, state, successor }: LockRecord): Entry[] {
  const { holders, waiters, lastIdentity } = state;
  return servingOrder({ policy, holders, waiters, lastIdentity, successor });
}

function describeEntry({ identity, mode, priority, value, requestTime, owner }: Entry): WaiterInfo {
  return { identity, mode, priority, value, requestTime, owner };
}

/** The holders' entries, less the minimum holds of those that still hold, and partial votes. */
function listedHolders({ holders }: LockRecord['state']): Holder[] {
  return holders.filter((one) =>
    one.kind === 'min-hold' ? !holders.some(({ id }) => id === one.of) : !isPartial(one),
  );
}

function minHoldUntil(holder: Holder, holders: readonly Holder[]): string | undefined {
  const kept = holders.find(({ kind, of }) => kind === 'min-hold' && of === holder.id) ?? holder;
  const untilMs = kept.kind === 'min-hold' ? kept.minHold.untilMs : undefined;
  return untilMs === undefined ? undefined : (new Date(untilMs).toJSON() ?? undefined);
}

/** A member's entry leaves out its witnesses' identities, which their own entries have. */
function witnessNames(holder: Holder, holders: readonly Holder[]): string[] | undefined {
  if (!holder.witnessed) return undefined;
  return witnessesOf(holder).map(
    ({ identity, incarnation }) =>
      identity || (holders.find((one) => one.incarnation === incarnation)?.identity ?? incarnation),
  );
}

export function describeWaiters(record: LockRecord): WaiterInfo[] {
  return waitersInOrder(record).map(describeEntry);
}

/**
 * Lists the holders. A foreign holder comes first, because it voids the other holds, whose entries
 * only block the lock until they are removed.
 */
export function describeHolders({ state, foreign, spec }: LockRecord): HolderInfo[] {
  const holders = listedHolders(state).map((holder): HolderInfo => ({
    ...describeEntry(holder),
    kind: isTombstone(holder) ? 'lock-delay' : 'sidecar',
    token: knownToken(tokenOf(holder)),
    acquireTime: holder.acquireTime,
    witnesses: witnessNames(holder, state.holders),
    durable: holder.kind === 'durable' || undefined,
    boundTo: holder.kind === 'durable' ? holder.durable.boundTo : undefined,
    minHold: holder.kind === 'min-hold' || undefined,
    minHoldUntil: minHoldUntil(holder, state.holders),
  }));
  if (!foreign) return holders;
  const { identity } = foreign;
  const { acquireTime } = spec;
  return [{ identity, mode: 'exclusive', priority: 0, kind: 'foreign', acquireTime }, ...holders];
}

/** As `describeHolders`, with each holder's entry. A foreign holder has none. */
export function holdersWithEntries(record: LockRecord): [HolderInfo, Holder | undefined][] {
  const entries = [...(record.foreign ? [undefined] : []), ...listedHolders(record.state)];
  return describeHolders(record).map((holder, index) => [holder, entries[index]]);
}
