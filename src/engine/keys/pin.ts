import type { LockDocument } from '../../lock/document.ts';
import {
  type Shape,
  UnreadableRecord,
  atLeast,
  expectShape,
  isText,
  isToken,
  oneOf,
  parseObject,
} from '../../lock/shape.ts';
import { LockError, Obstacle } from '../../protocol/errors.ts';
import { ANNOTATION } from '../../protocol/names.ts';
import type { Policy } from '../../protocol/wire.ts';
import type { Binding, Identity, KeySpace } from './outside-store.ts';
import type { Present } from '../store.ts';

export const PIN_ANNOTATION = 'leasehold.dev/store';

/**
 * Marks a lock that has had a pin. It stays when a pin is removed by hand, so that the next pin
 * isn't mistaken for the first, which needs no pause.
 */
const PINNED_ANNOTATION = 'leasehold.dev/store-pinned';

/**
 * An activated store counts its versions up from the version of the lock's record times this. A
 * later pin has a later version, so its count starts above all earlier ones. Tokens therefore keep
 * rising in a new store, without relying on any clock.
 */
const WRITES_PER_VERSION = 1_000_000n;

/**
 * A pin says which server has a lock's keys. It is an annotation on the lock's record, and changes
 * only by compare-and-swap.
 */
export interface Pin {
  readonly format: 1;
  readonly address: string;
  readonly id: string;
  readonly run: string;
  /** The version of the record that the pin was written over, which no two pins share. */
  readonly number: string;
  /** Once a process has seen this pin for this long, all windows under earlier pins have ended. */
  readonly waitMs: number;
}

const PIN: Shape = {
  format: oneOf([1]),
  address: isText,
  id: isText,
  run: isText,
  number: isToken,
  waitMs: atLeast(0),
};

export function pinTextOf(lock: Present): string | undefined {
  return lock.document.annotations[PIN_ANNOTATION];
}

export function keySpaceOf(name: string, lock: Present): KeySpace {
  return { lock: name, owner: lock.owner ?? lock.uid };
}

/**
 * An error in a store's set-up. Waiting wouldn't cure it, so it names a field, which makes
 * `Acquisition` fail the request at once and not retry it.
 */
export function misconfigured(detail: string): LockError {
  return new Obstacle(detail, { field: 'store' });
}

/**
 * Keys aren't granted during the pause after a new pin. Unlike an outage, the pause ends at a known
 * time, so a request may as well wait for it.
 */
export class StorePause extends LockError {
  constructor(name: string, store: string, { waitMs }: Pick<Pin, 'waitMs'>) {
    super(
      'unavailable',
      `The store "${store}" was restarted, emptied or moved, and earlier holders may still be at ` +
        `work. The keys of "${name}" are granted again within ${waitMs / 1000} s.`,
    );
  }
}

export function missingStore(name: string, store: string): LockError {
  return misconfigured(
    `The keys of "${name}" live in the store "${store}", which isn't configured here. ` +
      `Add --store ${store}=URL.`,
  );
}

export function wrongStore(name: string, store: string, how: 'address' | 'id'): LockError {
  const found =
    how === 'address'
      ? `the store "${store}" has another address here`
      : `the store "${store}" at that address is another server, or an outdated copy of it`;
  return misconfigured(
    `The keys of "${name}" are pinned to one server, and ${found}. Give every sidecar the same ` +
      `--store ${store}=URL. To move the keys: kubectl annotate lease ${name} ${PIN_ANNOTATION}-`,
  );
}

/** Returns the lock's pin, if any. Throws if it is unreadable, so that it is never overwritten. */
export function pinOf(name: string, lock: Present): Pin | undefined {
  const text = pinTextOf(lock);
  if (text === undefined) return undefined;
  try {
    const pin = parseObject(text, PIN_ANNOTATION);
    expectShape(pin, PIN, PIN_ANNOTATION);
    return pin as unknown as Pin;
  } catch (error) {
    if (!(error instanceof UnreadableRecord)) throw error;
    throw misconfigured(
      `The store's pin on "${name}" can't be read: ${error.message}. Upgrade this sidecar if the ` +
        'format is newer. Otherwise remove that annotation.',
    );
  }
}

/** As `pinOf`, but it also throws if the keys are pinned to another address than `store`'s. */
export function pinOn(
  name: string,
  lock: Present,
  store: { readonly name: string; readonly address: string },
): Pin | undefined {
  const pin = pinOf(name, lock);
  if (pin && pin.address !== store.address) throw wrongStore(name, store.name, 'address');
  return pin;
}

export function bindingOf(space: KeySpace, { id, run, number }: Pin): Binding {
  return { space, id, run, pinNumber: BigInt(number) };
}

/** The version above which a newly activated store must count. `lock` must show the new pin. */
export function floorOf(lock: Present): bigint {
  return lock.version * WRITES_PER_VERSION;
}

/**
 * Compares a store with the lock's pin.
 *
 * `active`: the store serves keys under this pin. `activate`: it is the pinned store, but hasn't
 * been activated yet. `replace`: it is empty or has been restarted, so a new pin is needed.
 * `foreign`: it has granted keys before, but the pin has since moved to another server.
 */
export function judge(pin: Pin, store: Identity): 'active' | 'activate' | 'replace' | 'foreign' {
  if (store.id !== pin.id) return store.pinNumber === 0n ? 'replace' : 'foreign';
  if (store.run !== pin.run) return store.active ? 'foreign' : 'replace';
  const number = BigInt(pin.number);
  if (store.pinNumber < number) return 'activate';
  return store.pinNumber === number && store.active ? 'active' : 'replace';
}

/** The lock's document with a new pin, to be written over `lock`. */
export function pinned(
  lock: Present,
  policy: Policy,
  address: string,
  { id, run, pinNumber }: Identity,
): LockDocument {
  const { annotations } = lock.document;
  const isFirst =
    pinNumber === 0n && !(PIN_ANNOTATION in annotations || PINNED_ANNOTATION in annotations);
  const longest = Number(annotations[ANNOTATION.longestDuration]) || 0;
  // The holds that are cut off end without a release, so the lock delay applies.
  const waitSeconds = Math.max(longest, policy.leaseDurationSeconds) + policy.lockDelaySeconds;
  const waitMs = isFirst ? 0 : 1000 * waitSeconds;
  const pin: Pin = { format: 1, address, id, run, number: String(lock.version), waitMs };
  return {
    ...lock.document,
    annotations: {
      ...annotations,
      [PIN_ANNOTATION]: JSON.stringify(pin),
      [PINNED_ANNOTATION]: 'true',
    },
  };
}
