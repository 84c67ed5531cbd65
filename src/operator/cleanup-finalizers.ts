import type { KubeObject } from '../kube/resources.ts';
import { isInUse } from './cleanup-obstacles.ts';
import { finalizeLease, retireLease } from './reconcile/deletion.ts';
import {
  CLEANUP_ANNOTATION,
  type Key,
  hasFinalizer,
  isDeleting,
  withMetadata,
  withoutFinalizer,
} from './resource.ts';
import type { Cache } from './runtime/cache.ts';
import type { Context } from './runtime/caches.ts';

/**
 * Removes one lock's finalizers in the order of a deletion: Lease, Role, DistributedLock.
 * `removeLabels` runs before the last of them. Resolves to false if it must wait.
 */
export async function removeFinalizers(
  context: Context,
  key: Key,
  mark: string,
  removeLabels: () => Promise<void>,
): Promise<boolean> {
  const { caches, api } = context;
  const strip = async <T extends KubeObject>(cache: Cache<T>, object?: T): Promise<void> => {
    if (object && hasFinalizer(object)) await api.update(cache, object, withoutFinalizer(object));
  };

  const lock = caches.locks.get(key);
  if (lock && isDeleting(lock)) {
    if (!(await retireLease(context, lock)) && !caches.leases.get(key)) return false;
  } else if (lock && lock.metadata.annotations?.[CLEANUP_ANNOTATION] !== mark) {
    // The annotation tells a running operator not to put back the finalizers that are removed
    // next.
    const annotations = { ...lock.metadata.annotations, [CLEANUP_ANNOTATION]: mark };
    await api.update(caches.locks, lock, withMetadata(lock, { annotations }));
  }
  const view = caches.views.get(key);
  if (view && hasFinalizer(view.lease)) {
    if (view.copy.deleting ? view.mayBeHeld : isInUse(view)) return false;
    if (!view.copy.deleting) await strip(caches.leases, view.lease);
    else if ((await finalizeLease(context, view)) !== Infinity) return false;
  }
  for (const cache of [caches.bindings, caches.roles]) {
    if (cache) for (const object of cache.related(key)) await strip(cache, object);
  }
  await removeLabels();
  await strip(caches.locks, caches.locks.get(key));
  return true;
}
