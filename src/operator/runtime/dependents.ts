// How the operator marks, and so finds again, the pods and Roles that belong to a lock.
import type { KubeObject, Resource } from '../../kube/resources.ts';
import { LABEL } from '../../protocol/names.ts';
import { type Key, isManaged, keyOf } from '../resource.ts';

export const HOLDER_PREFIX = 'holder.leasehold.dev/';

/**
 * A label that a pod has while it has any holder label. It is needed because a selector can't match
 * a prefix.
 */
export const HOLDER_MARK = 'leasehold.dev/holder';

/** The locks whose holder label a pod has. */
export function locksOfPod(pod: KubeObject): Key[] {
  const labels = Object.keys(pod.metadata.labels ?? {});
  if (!labels.includes(HOLDER_MARK)) return [];
  return labels
    .filter((label) => label.startsWith(HOLDER_PREFIX))
    .map((label) => keyOf(pod, label.slice(HOLDER_PREFIX.length)));
}

export const RBAC = 'rbac.authorization.k8s.io';
export const ROLES: Resource = { group: RBAC, version: 'v1', plural: 'roles' };
export const ROLE_BINDINGS: Resource = { group: RBAC, version: 'v1', plural: 'rolebindings' };

export function roleName(lock: string): string {
  return `leasehold:lock:${lock}`;
}

/** The lock that a Role or RoleBinding was made for, if we made it. */
export function locksOfRole(object: KubeObject): Key[] {
  const lock = object.metadata.labels?.[LABEL.lock];
  const ours = lock !== undefined && isManaged(object) && object.metadata.name === roleName(lock);
  return ours ? [keyOf(object, lock)] : [];
}
