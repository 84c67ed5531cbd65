// A restored Lease that the garbage collector has deleted must go before its successor can be made.
// In between, its content is kept on a third Lease, so that the operator may stop at any step.
import { decode, encode } from '../../lock/codec.ts';
import type { LockDocument } from '../../lock/document.ts';
import { LABEL } from '../../protocol/names.ts';
import { type Lease, changedLease, copyOf, newLease } from '../../stores/lease/object.ts';
import { type DistributedLock, SAVED_LABEL, keyOf, ownersWith } from '../resource.ts';
import { Outdated } from '../runtime/api.ts';
import type { Caches, Context } from '../runtime/caches.ts';

/** It is too long for a lock's name, and lacks the form of a key's. */
function savedName({ metadata }: DistributedLock): string {
  return `${metadata.name}.saved-during-restore-of-uid-${metadata.uid}`;
}

/**
 * It comes by the same watch as the lock's own Lease, so a replica that has seen that one go has
 * seen this one too.
 */
export function savedLease(caches: Caches, lock: DistributedLock): Lease | undefined {
  return caches.leases.get(keyOf(lock, savedName(lock)));
}

/** Call it before the finalizer is taken off this very version of `lease`. */
export async function saveLease(
  { api, caches }: Context,
  lock: DistributedLock,
  lease: Lease,
): Promise<void> {
  const { document } = copyOf(lease);
  const earlier = savedLease(caches, lock);
  if (earlier) {
    await api.update(caches.leases, earlier, changedLease(earlier, document));
    return;
  }
  const name = savedName(lock);
  const metadata = {
    labels: { [LABEL.managed]: 'true', [SAVED_LABEL]: lock.metadata.name },
    annotations: document.annotations,
    ownerReferences: ownersWith(lock),
  };
  const body = newLease(name, metadata, document.spec);
  if (!(await api.create(caches.leases, keyOf(lock, name), body, 'update'))) throw new Outdated();
}

/** Call it once the lock has its new Lease, and before that goes: the content must not come twice. */
export async function discardSaved({ api, caches }: Context, key: string): Promise<void> {
  const lock = caches.locks.get(key);
  const saved = lock && savedLease(caches, lock);
  if (saved) await api.delete(caches.leases, saved);
}

/** Adds the saved data, durable holds and last token to a Lease that an app has made first. */
export function withSaved(lease: Lease, saved: Lease): LockDocument {
  const { document } = copyOf(lease);
  const [now, then] = [decode(copyOf(lease)), decode(copyOf(saved))];
  if (now.kind !== 'record' || then.kind !== 'record') return document;
  const [{ state, data }, old] = [now.record, then.record];
  const missing = old.state.holders.filter(
    ({ owner }) =>
      !state.holders.some((holder) => holder.kind === 'durable' && holder.owner === owner),
  );
  const isHigher = BigInt(old.state.lastToken) > BigInt(state.lastToken);
  const holders = [...state.holders, ...missing];
  const merged = { ...state, holders, lastToken: (isHigher ? old.state : state).lastToken };
  const record = { ...now.record, state: merged, data: { ...old.data, ...data } };
  return encode({ ...record, spec: state.holders.length > 0 ? record.spec : old.spec }, document);
}
