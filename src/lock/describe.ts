import type { HolderInfo, WaiterInfo } from '../protocol/wire.ts';
import { servingOrder } from './order.ts';
import type { Entry, Holder, LockRecord } from './record.ts';

export function waitersInOrder({ policy, state, successor }: LockRecord): Entry[] {
  const { holders, waiters, lastIdentity } = state;
  return servingOrder({ policy, holders, waiters, lastIdentity, successor });
}

function describeEntry({ identity, mode, priority, value, requestTime, owner }: Entry): WaiterInfo {
  return { identity, mode, priority, value, requestTime, owner };
}

/** The holders' entries, less the minimum holds of those that still hold. */
function listedHolders({ holders }: LockRecord['state']): Holder[] {
  return holders.filter(({ minHold, of }) => !minHold || !holders.some(({ id }) => id === of));
}

function minHoldUntil(holder: Holder, holders: readonly Holder[]): string | undefined {
  const { minHold } = holders.find(({ minHold: is, of }) => is && of === holder.id) ?? holder;
  return minHold?.untilMs === undefined
    ? undefined
    : (new Date(minHold.untilMs).toJSON() ?? undefined);
}

/** A member's entry leaves out its witnesses' identities, which their own entries have. */
function witnessesOf({ witnessed }: Holder, holders: readonly Holder[]): string[] | undefined {
  return witnessed?.witnesses.map(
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
    kind: holder.tombstone ? 'lock-delay' : 'sidecar',
    token: holder.token,
    acquireTime: holder.acquireTime,
    witnesses: witnessesOf(holder, state.holders),
    durable: holder.durable && true,
    boundTo: holder.durable?.boundTo,
    minHold: holder.minHold && true,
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
