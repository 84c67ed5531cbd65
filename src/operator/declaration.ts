import { isDeepStrictEqual } from 'node:util';
import type { Metadata } from '../kube/resources.ts';
import { ANNOTATION, LABEL } from '../protocol/names.ts';
import { type Lease, changedLease, copyOf, leaseLabels, newLease } from '../stores/lease-object.ts';
import { Outdated } from './api.ts';
import { deleteLease, longestDurationSeconds } from './deletion.ts';
import {
  CLEANUP_ANNOTATION,
  type DistributedLock,
  type Problem,
  finalizersWith,
  hasFinalizer,
  isDeleting,
  isManaged,
  isOwnedBy,
  keyOf,
  ownersWith,
  withMetadata,
} from './resource.ts';
import type { Context } from './world.ts';

const LEASE_DELETING: Problem = {
  reason: 'LeaseDeleting',
  message: 'The Lease is being deleted. A new one is made once its holders have gone.',
};

/** The finalizer comes first: a lock without one could vanish and leave its Lease held. */
export async function claimLock({ api, world }: Context, lock: DistributedLock): Promise<void> {
  const { [CLEANUP_ANNOTATION]: mark, ...annotations } = lock.metadata.annotations ?? {};
  if (hasFinalizer(lock) && mark === undefined) return;
  const changes = { finalizers: finalizersWith(lock.metadata), annotations };
  await api.update(world.locks, lock, withMetadata(lock, changes));
}

/** What the Lease's metadata should be, keeping all that others put there. */
function declared(lock: DistributedLock, lease?: Lease): Partial<Metadata> {
  const metadata: Partial<Metadata> = lease?.metadata ?? {};
  const annotations = { ...metadata.annotations, [ANNOTATION.policy]: JSON.stringify(lock.spec) };
  const longest = Math.max(
    lock.spec.leaseDurationSeconds,
    lease ? longestDurationSeconds(lease) : 0,
  );
  return {
    labels: { ...metadata.labels, ...leaseLabels(lock.metadata.name) },
    annotations: lock.spec.keys
      ? { ...annotations, [ANNOTATION.longestDuration]: String(longest) }
      : annotations,
    finalizers: finalizersWith(metadata),
    ownerReferences:
      lease && isOwnedBy(lease, lock)
        ? metadata.ownerReferences
        : ownersWith(lock, metadata.ownerReferences),
  };
}

/** Without this guard, the right to declare a lock would be the right to seize any Lease. */
function mayOwn(lock: DistributedLock, lease: Lease): boolean {
  const { name, labels, annotations } = lease.metadata;
  const ours = isManaged(lease) && labels?.[LABEL.lock] === name;
  return ours || isOwnedBy(lease, lock) || annotations?.[ANNOTATION.adopt] === 'true';
}

/** Makes or adopts the lock's Lease, and keeps the policy on it. */
export async function declareLease(
  context: Context,
  lock: DistributedLock,
): Promise<Problem | undefined> {
  const { api, world, log } = context;
  const key = keyOf(lock);
  const { name, namespace } = lock.metadata;
  let lease = world.leases.get(key);
  if (!lease) {
    // A Lease that isn't ours is in no cache. One that was in the way before probably still is.
    const blocked = lock.status?.conditions?.some(({ reason }) => reason === 'LeaseNotOwned');
    if (blocked) lease = await api.read(world.leases, key);
    const body = newLease(name, declared(lock));
    if (!lease && (await api.create(world.leases, key, body, 'update'))) return undefined;
    lease ??= await api.read(world.leases, key);
    if (!lease) throw new Outdated();
  }
  if (!mayOwn(lock, lease)) {
    return {
      reason: 'LeaseNotOwned',
      message:
        `A Lease named ${name} exists, and Leasehold did not make it. To take it over, run: ` +
        `kubectl annotate -n ${namespace} lease ${name} ${ANNOTATION.adopt}=true`,
    };
  }
  if (isDeleting(lease)) return LEASE_DELETING;

  // Left by an earlier lock of this name. Its keys may still be held, in another store.
  const earlierKeys = world.views.get(key)?.record?.policy.keys;
  if (earlierKeys && !isOwnedBy(lease, lock) && earlierKeys.store !== lock.spec.keys?.store) {
    await deleteLease(context, lease);
    return LEASE_DELETING;
  }

  const wanted = declared(lock, lease);
  if (isDeepStrictEqual({ ...lease.metadata, ...wanted }, lease.metadata)) return undefined;
  const document = { ...copyOf(lease).document, annotations: wanted.annotations ?? {} };
  await api.update(world.leases, lease, changedLease(lease, document, wanted));
  if (!isManaged(lease)) log.info({ lock: key }, 'adopted a Lease');
  return undefined;
}
