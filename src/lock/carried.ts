// Every change is a compare-and-swap, so on a busy lock the sidecar with the longest round trip
// loses every race. It then puts its changes into an annotation of its own, with a patch that has no
// version to lose against, and the next writer carries them into the state. Nothing counts until the
// state shows it. A patch may land late or twice, and every function here must allow for that.
import type { Data } from '../protocol/wire.ts';
import { patchData } from './data.ts';
import type { HolderId } from './expiry.ts';
import type { LockRecord, Release, Renewal } from './record.ts';
import type { Transaction } from './transaction.ts';

type Carried = LockRecord['carried'];

/** Applies a renewal that another sidecar made, unless it is out of date. Returns whether it did. */
export function applyRenewal(
  transaction: Transaction,
  incarnation: string,
  { id, token, beat, data: patches, terms, minHoldMs, member }: Renewal,
): boolean {
  const holder = transaction.holders.find((entry) => entry.id === id);
  const entry = holder ?? transaction.waiters.find((waiter) => waiter.id === id);
  // If a beat went back, an observer that missed the later one would remove the holder too soon.
  if (entry?.incarnation !== incarnation || beat <= entry.beat) return false;
  // A late join can bring an id back as another hold, which an old renewal must not touch.
  if (token !== undefined && holder?.token !== token) return false;
  // The sidecar takes a stored beat as proof that its data was written, so the beat and the data
  // are applied together or not at all.
  let data: Data | undefined = transaction.data;
  for (const patch of patches) data &&= patchData(data, patch);
  if (!data) return false;
  transaction.data = data;
  transaction.renew(id, beat, terms);
  if (minHoldMs) transaction.startMinHold(id, minHoldMs);
  if (member) transaction.changeMember(id, member);
  return true;
}

export function applyRelease(
  transaction: Transaction,
  { id, abandoned, ending, unused, member }: Release,
): void {
  const minHold = unused && transaction.holders.find(({ of }) => of === id);
  if (minHold) transaction.release(minHold.id);
  if (member) transaction.changeMember(id, member);
  if (abandoned) transaction.evict(id, ending);
  else transaction.release(id, ending);
}

/** Applies the carried releases and renewals, and evicts those of `expired` that didn't renew. */
export function updateEntries(
  transaction: Transaction,
  carried: Carried,
  expired: readonly HolderId[],
): void {
  const renewed = new Set<HolderId>();
  for (const [incarnation, { releases, renewals }] of carried) {
    for (const release of releases) {
      if (transaction.find(release.id)?.incarnation !== incarnation) continue;
      applyRelease(transaction, release);
    }
    // A foreign holder voids the holders in the state, so they may neither renew nor write.
    for (const renewal of transaction.foreign ? [] : renewals) {
      if (applyRenewal(transaction, incarnation, renewal)) renewed.add(renewal.id);
    }
  }
  for (const id of expired) if (!renewed.has(id)) transaction.evict(id);
}

/**
 * Applies the carried joins. Call `promote` first. A join that arrives too late only adds a waiter
 * that nobody renews, which is removed like any dead one.
 */
export function admitJoins(transaction: Transaction, carried: Carried): void {
  for (const [incarnation, { joins }] of carried) {
    for (const { entry, mayQueue } of joins) {
      const isKnown = transaction.had(entry.id) || transaction.find(entry.id);
      if (isKnown || entry.incarnation !== incarnation) continue;
      if (transaction.join(entry, mayQueue) === 'refused' && mayQueue) break;
    }
  }
}
