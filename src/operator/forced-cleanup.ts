import { writeContext } from '../engine/context.ts';
import { FOREIGN } from '../lock/expiry.ts';
import type { Entry, Holder, LockRecord } from '../lock/record.ts';
import { Transaction } from '../lock/transaction.ts';
import { writeRecord } from './reconcile/upkeep.ts';
import type { Context } from './runtime/caches.ts';
import type { LeaseView } from './runtime/lease-view.ts';

/** Waiters count too, because a dead one would be promoted and block the lock for its lease. */
function entriesOf({ state }: LockRecord): (Entry & Partial<Holder>)[] {
  return [...state.holders.filter(({ minHold }) => !minHold), ...state.waiters];
}

/**
 * Removes the entries that a Lease had in `vouched`, on the word of the person `by`. Whoever has
 * come or been granted since is left alone. Resolves to whether it removed a holder.
 */
export async function forceOut(
  context: Context,
  { copy, record }: LeaseView,
  vouched: LockRecord,
  by: string,
): Promise<boolean> {
  if (!record) return false;
  const tokens = new Map(entriesOf(vouched).map(({ id, token }) => [id, token]));
  const entries = entriesOf(record).filter(
    ({ id, token }) => tokens.has(id) && tokens.get(id) === token,
  );
  const foreign = record.foreign && record.foreign.identity === vouched.foreign?.identity;
  if (entries.length === 0 && !foreign) return false;
  const transaction = new Transaction(record, writeContext(context, copy.version));
  for (const { id } of entries) transaction.release(id, 'forced', by);
  if (foreign) transaction.release(FOREIGN, 'forced', by);
  await writeRecord(context, copy, transaction.finish());
  return foreign || transaction.holders.length < record.state.holders.length;
}
