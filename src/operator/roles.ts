import { isDeepStrictEqual } from 'node:util';
import { type KubeObject, LEASES, type Resource } from '../kube/resources.ts';
import { FINALIZER, LABEL } from '../protocol/names.ts';
import { leaseLabels } from '../stores/lease-object.ts';
import { Outdated } from './api.ts';
import type { Cache } from './cache.ts';
import {
  type DistributedLock,
  type Key,
  type Problem,
  finalizersWith,
  hasFinalizer,
  isDeleting,
  isManaged,
  isOwnedBy,
  keyOf,
  ownersWith,
  withMetadata,
  withoutFinalizer,
} from './resource.ts';
import type { Context } from './world.ts';

const RBAC = 'rbac.authorization.k8s.io';
export const ROLES: Resource = { group: RBAC, version: 'v1', plural: 'roles' };
export const ROLE_BINDINGS: Resource = { group: RBAC, version: 'v1', plural: 'rolebindings' };

function roleName(lock: string): string {
  return `leasehold:lock:${lock}`;
}

/** The lock that a Role or RoleBinding was made for, if we made it. */
export function locksOfRole(object: KubeObject): Key[] {
  const lock = object.metadata.labels?.[LABEL.lock];
  const ours = lock !== undefined && isManaged(object) && object.metadata.name === roleName(lock);
  return ours ? [keyOf(object, lock)] : [];
}

interface Wanted {
  readonly kind: 'Role' | 'RoleBinding';
  readonly content: object;
}

function role({ metadata }: DistributedLock): Wanted {
  const rule = {
    apiGroups: [LEASES.group],
    resources: [LEASES.plural],
    resourceNames: [metadata.name],
    verbs: ['get', 'list', 'watch', 'create', 'update'],
  };
  return { kind: 'Role', content: { rules: [rule] } };
}

function binding({ metadata, spec }: DistributedLock): Wanted {
  const { namespace } = metadata;
  const content = {
    roleRef: { apiGroup: RBAC, kind: 'Role', name: roleName(metadata.name) },
    subjects: spec.serviceAccountNames.map((name) => ({ kind: 'ServiceAccount', name, namespace })),
  };
  return { kind: 'RoleBinding', content };
}

async function remove({ api }: Context, cache: Cache<KubeObject>, base: KubeObject): Promise<void> {
  const freed = hasFinalizer(base) ? await api.update(cache, base, withoutFinalizer(base)) : base;
  if (!isDeleting(base)) await api.delete(cache, freed);
}

async function ensure(
  context: Context,
  cache: Cache<KubeObject>,
  lock: DistributedLock,
  { kind, content }: Wanted,
): Promise<Problem | undefined> {
  const { api, world } = context;
  const name = roleName(lock.metadata.name);
  const key = keyOf(lock, name);
  const labels = leaseLabels(lock.metadata.name);
  let object = cache.get(key);
  if (object && isDeleting(object)) {
    // Perhaps with its namespace. The holder keeps the right to release.
    if (world.views.get(keyOf(lock))?.mayBeHeld) return undefined;
    await remove(context, cache, object);
    object = undefined;
  }
  if (!object) {
    const metadata = { name, labels, finalizers: [FINALIZER], ownerReferences: ownersWith(lock) };
    const body = { apiVersion: `${RBAC}/v1`, kind, metadata, ...content };
    if (await api.create(cache, key, body)) return undefined;
    object = await api.read(cache, key);
    if (!object) throw new Outdated();
  }
  if (locksOfRole(object).length === 0 && !isOwnedBy(object, lock)) {
    const message = `A ${kind} named ${name} exists, and Leasehold did not make it. Delete it.`;
    return { reason: 'RoleNotOwned', message };
  }
  if (isDeleting(object)) return undefined;
  const wanted = withMetadata(
    { ...object, ...content },
    {
      labels: { ...object.metadata.labels, ...labels },
      finalizers: finalizersWith(object.metadata),
      ...(!isOwnedBy(object, lock) && {
        ownerReferences: ownersWith(lock, object.metadata.ownerReferences),
      }),
    },
  );
  if (!isDeepStrictEqual(wanted, object)) await api.update(cache, object, wanted);
  return undefined;
}

/** Gives `serviceAccountNames` the lock's Lease. Call it only once the Lease is the lock's own. */
export async function grantRole(
  context: Context,
  lock: DistributedLock,
): Promise<Problem | undefined> {
  const { roles, bindings } = context.world;
  if (!roles || !bindings) {
    return {
      reason: 'RolesDisabled',
      message: 'serviceAccountNames has no effect, as the operator runs with --disable-roles.',
    };
  }
  // Never a binding to a Role that someone else wrote.
  const problem = await ensure(context, roles, lock, role(lock));
  return problem ?? ensure(context, bindings, lock, binding(lock));
}

export function hasRole({ world }: Context, lock: Key): boolean {
  return [world.roles, world.bindings].some((cache) => cache?.related(lock).length);
}

export async function removeRole(context: Context, lock: Key): Promise<void> {
  for (const cache of [context.world.bindings, context.world.roles]) {
    if (!cache) continue;
    for (const object of cache.related(lock)) await remove(context, cache, object);
  }
}
