import { invalid } from '../protocol/errors.ts';
import type { Mode } from '../protocol/wire.ts';
import type { Address } from './store.ts';

export interface Target extends Address {
  readonly mode?: Mode | undefined;
}

/** The terms of a request, other than which locks it is for. */
export interface Terms {
  /** With none, there is no limit. */
  readonly waitSeconds?: number | undefined;
  readonly ttlSeconds?: number | undefined;
  readonly requestId?: string | undefined;
  readonly owner?: string | undefined;
  readonly priority?: number | undefined;
  readonly value?: string | undefined;
}

export interface Ask extends Terms {
  readonly locks: readonly Target[];
  /** The hold lists its members in `locks`, even if there is only one. */
  readonly isSet?: boolean;
  /** Nobody listens for `yield`. */
  readonly graceless?: boolean;
}

export function modeOf(target: Target): Mode {
  return target.mode ?? 'exclusive';
}

/** The same text for the same record. A name has no "/", so no two records share one. */
export function addressId({ name, key }: Address): string {
  return key === undefined ? name : `${name}/${key}`;
}

/** Everyone takes a set's members in this order, and so no two sets wait for each other. */
export function inLockingOrder(targets: readonly Target[]): Target[] {
  if (new Set(targets.map(addressId)).size < targets.length) {
    throw invalid('locks', 'a lock, or a key of it, is listed twice');
  }
  return targets.toSorted((a, b) => (addressId(a) < addressId(b) ? -1 : 1));
}
