/** Annotations on a lock's Lease. */
export const ANNOTATION = {
  policy: 'leasehold.dev/policy',
  state: 'leasehold.dev/state',
  data: 'leasehold.dev/data',
  /** Tokens, separated by commas, whose holders must yield. */
  revoke: 'leasehold.dev/revoke',
  /** The identity that the next grant goes to, if it is waiting. */
  successor: 'leasehold.dev/successor',
  /** In seconds: the longest that a lock with keys has had, which bounds its keys' windows. */
  longestDuration: 'leasehold.dev/longest-lease-duration',
  adopt: 'leasehold.dev/adopt',
} as const;

/** Labels on a Lease that Leasehold made or adopted. It deletes no other Lease. */
export const LABEL = {
  /** Always "true". */
  managed: 'leasehold.dev/managed',
  /** The lock's name, on its own Lease and on those of its keys. */
  lock: 'leasehold.dev/lock',
} as const;

export const FINALIZER = 'leasehold.dev/holders';

/** The value of `keys.store` that keeps keys on Leases. */
export const LEASE_STORE = 'kubernetes';

export const LOCK_NAME_RULE =
  'a DNS label: at most 63 lower-case letters, digits and "-", with a letter or digit at each end';

export const LOCK_NAME = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export function isLockName(name: string): boolean {
  return LOCK_NAME.test(name);
}

/** Says why `name` is no lock name, and offers the nearest one. */
export function explainLockName(name: string): string {
  const nearest = name
    .toLowerCase()
    .replaceAll(/[^a-z0-9]+/g, '-')
    .slice(0, 63)
    .replaceAll(/^-|-$/g, '');
  const offer = isLockName(nearest) ? `; try "${nearest}"` : '';
  return `${JSON.stringify(name.slice(0, 80))} must be ${LOCK_NAME_RULE}${offer}`;
}
