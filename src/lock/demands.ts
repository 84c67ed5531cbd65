import type { Reason } from '../protocol/wire.ts';
import { waitersInOrder } from './describe.ts';
import { fits } from './order.ts';
import { type Entry, type Holder, type LockRecord, mayGrant } from './record.ts';

/** The fewest holders, lowest first, who must go for the waiters who outrank them. */
function preempted(record: LockRecord): Holder[] {
  const { policy } = record;
  if (policy.order !== 'Priority' || policy.preemptionPolicy === 'Never') return [];
  if (!mayGrant(record)) return [];
  // Tombstones and revoked holders leave anyway, so nobody is asked to make up for them.
  const holders = record.state.holders.filter(
    ({ tombstone, token }) => !tombstone && !record.revokedTokens.includes(token),
  );
  holders.sort((a, b) => a.priority - b.priority || b.ticket - a.ticket);
  const admitted: Entry[] = [];
  let leaving = 0;
  for (const waiter of waitersInOrder(record)) {
    let needed = leaving;
    while (!fits(waiter.mode, [...holders.slice(needed), ...admitted], policy)) {
      const lowest = holders[needed];
      if (!lowest || lowest.priority >= waiter.priority) return holders.slice(0, leaving);
      needed += 1;
    }
    leaving = needed;
    admitted.push(waiter);
  }
  return holders.slice(0, leaving);
}

/** The holders whom the record asks to yield, by entry id. */
export function yieldDemands(record: LockRecord): Map<string, Reason> {
  const demands = new Map<string, Reason>();
  for (const holder of preempted(record)) demands.set(holder.id, 'preempted');
  for (const holder of record.state.holders) {
    if (record.deleting) demands.set(holder.id, 'deleted');
    else if (record.revokedTokens.includes(holder.token)) demands.set(holder.id, 'revoked');
  }
  return demands;
}
