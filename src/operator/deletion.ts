import { LEASES } from '../kube/resources.ts';
import { decode } from '../lock/codec.ts';
import { isHeld } from '../lock/record.ts';
import { LEASE_DURATION_SECONDS } from '../protocol/limits.ts';
import { ANNOTATION, LABEL } from '../protocol/names.ts';
import { type Lease, copyOf } from '../stores/lease-object.ts';
import { type LeaseView, parentOf } from './lease-view.ts';
import {
  type DistributedLock,
  type Key,
  MANAGED_SELECTOR,
  finalizersWith,
  hasFinalizer,
  isDeleting,
  isManaged,
  isOwnedBy,
  keyOf,
  splitKey,
  withMetadata,
  withoutFinalizer,
} from './resource.ts';
import type { Context } from './world.ts';

/** How often a deletion looks again at keys that are still held. */
const KEY_POLL_MS = 1000;

/** How many Leases of keys are deleted at once. */
const KEY_BATCH = 16;

/** 0 for a lock that has never had keys. */
export function longestDurationSeconds({ metadata }: Lease): number {
  const seconds = Number(metadata.annotations?.[ANNOTATION.longestDuration]);
  return seconds > 0 ? Math.min(seconds, LEASE_DURATION_SECONDS.max) : 0;
}

/**
 * When the last window of a key has surely ended. The Lease doesn't list key holds, but none
 * outlasts its sidecar's last read of the Lease that showed no deletion.
 */
export function keysEndAt({ lease, record, deletingSince = Infinity }: LeaseView): number {
  const current = record?.policy.keys ? record.policy.leaseDurationSeconds : 0;
  return deletingSince + 1000 * Math.max(current, longestDurationSeconds(lease));
}

/** Starts the deletion of a lock's Lease, which makes its holders yield. */
export async function deleteLease({ api, world }: Context, lease: Lease): Promise<void> {
  if (isDeleting(lease)) return;
  const guarded = withMetadata(lease, { finalizers: finalizersWith(lease.metadata) });
  const base = hasFinalizer(lease) ? lease : await api.update(world.leases, lease, guarded);
  await api.delete(world.leases, base);
}

/** Deletes the keys that are free, data and all. Resolves to whether any is still held. */
async function deleteKeys({ api, world }: Context, lock: Key): Promise<boolean> {
  const { namespace, name } = splitKey(lock);
  const labelSelector = `${MANAGED_SELECTOR},${LABEL.lock}=${name}`;
  const free: Lease[] = [];
  let held = false;
  for (const lease of await api.list<Lease>({ resource: LEASES, namespace, labelSelector })) {
    const decoded = decode(copyOf(lease));
    if (parentOf(lease) !== lock || decoded.kind === 'unreadable') continue;
    if (isHeld(decoded.record)) held = true;
    else free.push(lease);
  }
  while (free.length > 0) {
    await Promise.all(free.splice(0, KEY_BATCH).map((lease) => api.delete(world.leases, lease)));
  }
  return held;
}

/** Lets a Lease under deletion go once nobody can be acting on it. Resolves to when to look again. */
export async function finalizeLease(context: Context, view: LeaseView): Promise<number> {
  const { api, world, clock, log } = context;
  const { lease } = view;
  if (!isDeleting(lease) || !hasFinalizer(lease) || view.mayBeHeld) return Infinity;
  const endAt = keysEndAt(view);
  if (clock.now() < endAt) return endAt;
  const key = keyOf(lease);
  if (view.record?.policy.keys) {
    // Keys keep their data when only the Lease was deleted, and the lock gets a new one.
    const lock = await api.read(world.locks, key);
    const lockEnds = !lock || isDeleting(lock) || !isOwnedBy(lease, lock);
    if (lockEnds && (await deleteKeys(context, key))) return clock.now() + KEY_POLL_MS;
  }
  await api.update(world.leases, lease, withoutFinalizer(lease));
  log.info({ lock: key }, 'let a deleted Lease go');
  return Infinity;
}

/** Deletes the Lease of a lock under deletion. Resolves to whether it has gone. */
export async function retireLease(context: Context, lock: DistributedLock): Promise<boolean> {
  const { api, world } = context;
  const key = keyOf(lock);
  // A waiter makes a new, undeclared Lease as soon as the lock's own has gone. That one stays.
  const isLocks = (lease: Lease | undefined): lease is Lease =>
    lease !== undefined && isManaged(lease) && (hasFinalizer(lease) || isOwnedBy(lease, lock));
  const cached = world.leases.get(key);
  const lease = isLocks(cached) ? cached : await api.read(world.leases, key);
  if (isLocks(lease)) {
    await deleteLease(context, lease);
    return false;
  }
  // Usually done by now, but the Lease may have gone before the lock's deletion began.
  return !lock.spec.keys || !(await deleteKeys(context, key));
}
