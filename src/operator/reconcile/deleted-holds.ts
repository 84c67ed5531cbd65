// A deletion asks holders to yield. Nobody can be asked to give up a durable hold or a minimum hold,
// so the operator ends those itself.
import { writeContext } from '../../engine/context.ts';
import type { KubeObject } from '../../kube/resources.ts';
import { underLock } from '../../lock/keys.ts';
import type { LockRecord } from '../../lock/record.ts';
import { durableHoldsEndAt, sweep } from '../../lock/upkeep.ts';
import type { LeaseCopy } from '../../stores/lease/object.ts';
import { type Key, isDeleting, isOwnedBy, keyOf } from '../resource.ts';
import type { Context } from '../runtime/caches.ts';
import type { LeaseView } from '../runtime/lease-view.ts';
import { writeRecord } from './upkeep.ts';

/**
 * When an object's deletion began, at the latest. It goes by the API server's clock, so that the
 * grace period doesn't start again with the operator. A timestamp has whole seconds.
 */
function deletedAt({ caches, clock }: Context, { metadata }: KubeObject): number {
  const storeMs = caches.storeTime()?.earliestMs ?? clock.wallMs();
  return clock.now() - (storeMs - Date.parse(metadata.deletionTimestamp ?? '') - 1000);
}

/** When the grace period of the durable holds on a Lease under deletion is over, or `Infinity`. */
export function graceEndsAt(context: Context, { lease, record }: LeaseView): number {
  return record?.deleting ? durableHoldsEndAt(record, deletedAt(context, lease)) : Infinity;
}

/** Ends minimum holds at once, and durable holds at `endAt`. Resolves to when to look again. */
async function end(
  context: Context,
  copy: LeaseCopy,
  record: LockRecord,
  endAt: number,
): Promise<number> {
  const isOver = context.clock.now() >= endAt;
  const ids = record.state.holders
    .filter(({ durable, minHold }) => minHold ?? (isOver && durable))
    .map(({ id }) => id);
  const swept = sweep(record, ids, writeContext(context, copy.version), 'deleted');
  if (swept) await writeRecord(context, copy, swept);
  return isOver ? Infinity : endAt;
}

/** Ends the holds on a Lease under deletion. Resolves to when to look again. */
export async function endHoldsOfLease(context: Context, view: LeaseView): Promise<number> {
  const { copy, record } = view;
  return record?.deleting ? end(context, copy, record, graceEndsAt(context, view)) : Infinity;
}

/**
 * Ends the holds on the keys of a lock under deletion. Resolves to when to look again. They stay
 * when only the lock's Lease is deleted, as the keys' data does.
 */
export async function endHoldsOfKeys(context: Context, key: Key): Promise<number> {
  const { caches } = context;
  const [lock, view] = [caches.locks.get(key), caches.views.get(key)];
  // Until its Lease shows the deletion, the lock's keys are still granted.
  if (view?.record?.declared && !view.copy.deleting) return Infinity;
  const orphan = view?.copy.deleting && !(lock && isOwnedBy(view.lease, lock)) ? view : undefined;
  const [deleted, policy] =
    lock && isDeleting(lock) ? [lock, lock.spec] : [orphan?.lease, orphan?.record?.policy];
  if (!deleted || !policy?.keys) return Infinity;

  let againAt = Infinity;
  for (const lease of caches.leases.related(key)) {
    const { copy, record } = caches.views.get(keyOf(lease)) ?? {};
    if (!copy || !record) continue;
    const doomed = underLock(record, { policy, declared: true, deleting: true });
    const endAt = durableHoldsEndAt(doomed, deletedAt(context, deleted));
    againAt = Math.min(againAt, await end(context, copy, doomed, endAt));
  }
  return againAt;
}
