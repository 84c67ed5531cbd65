// `revoke --force` removes a holder without waiting for its lease to end. Exclusion then rests on
// the word of the person who runs it.
import { setTimeout as sleep } from 'node:timers/promises';
import { writeContext } from '../../engine/context.ts';
import { encode } from '../../lock/codec.ts';
import { FOREIGN } from '../../lock/expiry.ts';
import type { LockRecord } from '../../lock/record.ts';
import { Transaction } from '../../lock/transaction.ts';
import { keyOnLease } from '../../lock/upkeep.ts';
import { callerName } from '../caller.ts';
import { UsageError } from '../flags.ts';
import {
  CALL,
  type Locks,
  type Place,
  locate,
  missing,
  openLocks,
  readCopy,
  recordOf,
} from '../locks.ts';
import { systemClock, systemRandom } from '../system.ts';
import { exitOncePrinted, print, printable, warn } from '../terminal.ts';
import type { RevokeFlags } from './flags.ts';
import { CONTENTION_MS, identities } from './revoke.ts';
import { choose, describe, remaining, risksOf } from './targets.ts';

/**
 * Gives a key's record the policy of its lock. A key in an outside store then grants nothing here,
 * which leaves the promotion to its waiters.
 */
async function governed(locks: Locks, { address }: Place, record: LockRecord): Promise<LockRecord> {
  if (address.key === undefined) return record;
  const lock = { store: locks.store, address: { name: address.name } };
  return keyOnLease(record, recordOf(lock, await readCopy(lock)));
}

/** Removes the holds and promotes waiters in one compare-and-swap. Resolves to the lines to print. */
async function remove(locks: Locks, place: Place, holder: string | undefined): Promise<string[]> {
  const { name } = place.address;
  const by = await callerName(locks.client);
  const giveUpAt = performance.now() + CONTENTION_MS;
  let copy = await readCopy(place);
  if (copy.kind === 'absent') warn(missing(place, locks.namespace));
  // The holds are chosen once, so that a retry never removes whoever took over in the meantime.
  const targets = choose(name, recordOf(place, copy), holder);
  if (targets.length === 0) return [`nobody holds ${name} in namespace ${locks.namespace}`];
  for (const risk of risksOf(name, targets)) warn(risk);
  do {
    const record = await governed(locks, place, recordOf(place, copy));
    const left = remaining(record, targets);
    if (copy.kind === 'absent' || left.length === 0) {
      return [`${describe(targets)} has left ${name} already`];
    }
    const context = writeContext({ clock: systemClock, random: systemRandom }, copy.version);
    const transaction = new Transaction(record, context);
    for (const { entry } of left) transaction.release(entry?.id ?? FOREIGN, 'forced', by);
    const stayed = transaction.holders.length;
    transaction.promote();
    const document = encode(transaction.finish(), copy.document);
    const outcome = await place.store.write(place.address, copy, document, CALL);
    if (outcome.kind === 'present') {
      const granted = transaction.holders.slice(stayed);
      const next = granted.length > 0 ? [`granted ${name} to ${identities(granted)}`] : [];
      return [`removed ${describe(left)} from ${name}`, ...next];
    }
    if (outcome.kind === 'failed') {
      const doubt = '. It may still take effect, so see who holds before you run this again.';
      throw new UsageError(outcome.detail + (outcome.code === 'unavailable' ? doubt : ''));
    }
    await sleep(Math.random() * 20);
    copy = await readCopy(place);
  } while (performance.now() < giveUpAt);
  throw new UsageError(`${name} changed too fast to remove its holder. Nothing was changed.`);
}

export async function forceOut(name: string, flags: RevokeFlags): Promise<never> {
  const locks = await openLocks(flags);
  const place = await locate(locks, { name, key: flags.key });
  for (const line of await remove(locks, place, flags.holder)) print(printable(line));
  return exitOncePrinted(0);
}
