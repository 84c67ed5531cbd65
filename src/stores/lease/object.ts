import { hash } from 'node:crypto';
import { LONG_LEASE_MS } from '../../engine/liveness/attached.ts';
import { type Address, type Copy, type Present, storedIn } from '../../engine/store.ts';
import { USER_AGENT } from '../../kube/client.ts';
import type { KubeObject, Metadata } from '../../kube/resources.ts';
import type { LeaseSpec, LockDocument } from '../../lock/document.ts';
import { CARRIED_PREFIX, FINALIZER, LABEL, isHeartbeatName } from '../../protocol/names.ts';

/** A Lease as the API server sent it, with whatever else it holds. */
export interface Lease extends KubeObject {
  readonly spec?: LeaseSpec;
}

/** A copy that remembers its Lease, so that a write keeps the fields that we don't know. */
export interface LeaseCopy extends Present {
  readonly lease: Lease;
  /** The uid of the DistributedLock that owns it. */
  readonly owner?: string | undefined;
}

const TYPE = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease' } as const;

export function leaseName({ name, key }: Address): string {
  return key === undefined ? name : `${name}.${hash('sha256', key)}`;
}

/** The labels that mark a Lease as Leasehold's, set when it is made or adopted. */
export function leaseLabels(lock: string, isKey = false): Record<string, string> {
  if (isHeartbeatName(lock)) return { [LABEL.managed]: 'true', [LABEL.heartbeat]: 'true' };
  return { [LABEL.managed]: 'true', [LABEL.lock]: lock, ...(isKey && { [LABEL.key]: 'true' }) };
}

/**
 * A Lease doesn't keep its first version, so that is known only until it changes. Leasehold's updates
 * clear `managedFields`, its patches leave carried changes, and anybody else adds a manager.
 */
function isAsMade({ metadata: { managedFields, annotations = {} } }: Lease): boolean {
  if (managedFields?.length !== 1 || managedFields[0]?.manager !== USER_AGENT) return false;
  return !Object.keys(annotations).some((name) => name.startsWith(CARRIED_PREFIX));
}

export function copyOf(lease: Lease): LeaseCopy {
  const { resourceVersion, uid, deletionTimestamp, annotations = {} } = lease.metadata;
  const version = BigInt(resourceVersion);
  return {
    kind: 'present',
    version,
    firstVersion: isAsMade(lease) ? version : undefined,
    uid,
    owner: lease.metadata.ownerReferences?.find(({ kind }) => kind === 'DistributedLock')?.uid,
    deleting: deletionTimestamp !== undefined,
    hasFinalizer: lease.metadata.finalizers?.includes(FINALIZER),
    document: { annotations, spec: lease.spec ?? {} },
    lease,
  };
}

/** Whether it is held on a lease so long that no call for it is in a hurry, as an attached key is. */
export function hasLongLease(copy: Copy): boolean {
  const { holderIdentity, leaseDurationSeconds = 0 } = storedIn(copy).document.spec;
  return Boolean(holderIdentity) && 1000 * leaseDurationSeconds >= LONG_LEASE_MS;
}

/** What a list or a watch showed of one name at `version`: its Lease, or that there is none. */
export function copyAt(lease: Lease | undefined, version: string): Copy {
  return lease ? copyOf(lease) : { kind: 'absent', version: BigInt(version) };
}

/**
 * The body of a PUT that makes a Lease: RBAC can't limit a POST to one name. No object ever has
 * version 1, so where the Lease exists the PUT is a conflict.
 */
export function newLease(name: string, metadata: Partial<Metadata>, spec: LeaseSpec = {}): object {
  return { ...TYPE, metadata: { ...metadata, name, resourceVersion: '1' }, spec };
}

/** The body of a compare-and-swap on `base`. Its `uid` keeps it from re-creating a deleted Lease. */
export function changedLease(
  base: Lease,
  document: LockDocument,
  metadata?: Partial<Metadata>,
): object {
  // If `managedFields` is left out, the API server keeps it. When it lists only Leasehold, `[{}]`
  // clears it. The API server then stops tracking fields, which makes each write cheaper and
  // smaller.
  const onlyOurs = base.metadata.managedFields?.every(({ manager }) => manager === USER_AGENT);
  return {
    ...base,
    ...TYPE,
    metadata: {
      ...base.metadata,
      ...metadata,
      annotations: document.annotations,
      managedFields: onlyOurs ? [{}] : undefined,
    },
    spec: document.spec,
  };
}
