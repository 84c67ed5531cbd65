import { decode, encode } from '../lock/codec.ts';
import { sweep } from '../lock/draft.ts';
import { type LockRecord, isIdle } from '../lock/record.ts';
import { LABEL, LEASE_STORE } from '../protocol/names.ts';
import { type LeaseCopy, changedLease, copyOf } from '../stores/lease-object.ts';
import { type LeaseView, parentOf } from './lease-view.ts';
import { type Key, hasFinalizer } from './resource.ts';
import type { Context } from './world.ts';

/** A key that waits for its lock to change isn't told when it does. */
const STUCK_KEY_RECHECK_MS = 10_000;

/** A key follows its lock's policy, and grants nothing once the lock has gone or is going. */
async function keyRecord(
  { api, world }: Context,
  copy: LeaseCopy,
  parentKey: Key,
): Promise<LockRecord | undefined> {
  const lease = await api.read(world.leases, parentKey);
  const parent = lease && decode(copyOf(lease));
  if (parent?.kind === 'unreadable') return undefined;
  const open = parent?.record.policy.keys?.store === LEASE_STORE && !parent.record.deleting;
  const stored = { document: copy.document, deleting: copy.deleting || !open };
  const decoded = decode(stored, parent?.record.policy);
  return decoded.kind === 'record' ? decoded.record : undefined;
}

/** Removes dead holders by rule 2, and grants to whoever is next. Resolves to when to look again. */
export async function sweepLease(context: Context, view: LeaseView): Promise<number> {
  const { api, world, clock, random } = context;
  // Taken together, before any wait: `expired` holds for this version only.
  const { copy } = view;
  const expired = view.sightings.expired(clock.now());
  let { record } = view;
  if (!record) return Infinity;
  const parent = parentOf(copy.lease);
  const recheckAt = clock.now() + STUCK_KEY_RECHECK_MS;
  if (parent !== undefined) {
    if (expired.length === 0) {
      const stalled = record.state.holders.length === 0 && record.state.waiters.length > 0;
      if (!stalled) return view.sightings.nextExpiryAt();
      if (world.views.get(parent)?.record?.policy.suspend) return recheckAt;
    }
    record = await keyRecord(context, copy, parent);
    if (!record) return recheckAt;
  }
  const swept = sweep(record, expired, {
    version: copy.version,
    wallMs: clock.wallMs(),
    random: () => random.fraction(),
    newId: () => random.id(),
  });
  if (!swept) return parent === undefined ? view.sightings.nextExpiryAt() : recheckAt;
  await api.update(
    world.leases,
    copy.lease,
    changedLease(copy.lease, encode(swept, copy.document)),
  );
  return view.sightings.nextExpiryAt();
}

/** Whether deleting the Lease would lose nothing: no hold, place, data, policy or token order. */
export function isCollectable({ copy, record, lease }: LeaseView): boolean {
  const { name, labels } = lease.metadata;
  if (labels?.[LABEL.lock] !== name && parentOf(lease) === undefined) return false;
  if (!record || record.declared || copy.deleting || hasFinalizer(lease)) return false;
  return isIdle(record) && BigInt(record.state.lastToken) <= copy.version;
}
