import type { HolderInfo, WaiterInfo } from '../protocol/wire.ts';
import { servingOrder } from './order.ts';
import type { Entry, LockRecord } from './record.ts';

export function waitersInOrder({ policy, state, successor }: LockRecord): Entry[] {
  const { holders, waiters, lastIdentity } = state;
  return servingOrder({ policy, holders, waiters, lastIdentity, successor });
}

function describeEntry({ identity, mode, priority, value, requestTime }: Entry): WaiterInfo {
  return { identity, mode, priority, value, requestTime };
}

export function describeWaiters(record: LockRecord): WaiterInfo[] {
  return waitersInOrder(record).map(describeEntry);
}

/** A foreign holder comes first: it voids the others, who only block until they are removed. */
export function describeHolders({ state, foreign, spec }: LockRecord): HolderInfo[] {
  const holders = state.holders.map((holder): HolderInfo => ({
    ...describeEntry(holder),
    kind: holder.tombstone ? 'lock-delay' : 'sidecar',
    token: holder.token,
    acquireTime: holder.acquireTime,
  }));
  if (!foreign) return holders;
  const { identity } = foreign;
  const { acquireTime } = spec;
  return [{ identity, mode: 'exclusive', priority: 0, kind: 'foreign', acquireTime }, ...holders];
}
