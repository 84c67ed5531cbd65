import { type LockDocument, NO_RECORD, type StoredDocument } from '../lock/document.ts';
import type { StoreTime } from '../lock/timing.ts';

/** A lock, or one key of it. */
export interface Address {
  readonly name: string;
  readonly key?: string | undefined;
}

/** Returns a unique id for a record. A lock's name has no "/", so no two records share one. */
export function addressId({ name, key }: Address): string {
  return key === undefined ? name : `${name}/${key}`;
}

/** One version of a record that exists. A store may add what it needs to write it back. */
export interface Present extends StoredDocument {
  readonly kind: 'present';
  /** Rises with each change at an address, also across deletion: tokens are made from it. */
  readonly version: bigint;
  /** Differs between a record and one made later at the same address. */
  readonly uid: string;
  /** The uid of the DistributedLock that owns a lock's record. */
  readonly owner?: string | undefined;
  /** It has the finalizer that the operator removes only once its holds have ended. */
  readonly hasFinalizer?: boolean | undefined;
}

/**
 * The record doesn't exist. `version` is at least that of every earlier copy, and below that of
 * every later one.
 */
export interface Absent {
  readonly kind: 'absent';
  readonly version: bigint;
}

export type Copy = Present | Absent;

/** A call that gave no result. A write that ends as `unavailable` may still land, even later. */
export interface Failure {
  readonly kind: 'failed';
  /** `forbidden` and `rejected` are refusals that asking again won't change. */
  readonly code: 'unavailable' | 'forbidden' | 'rejected';
  /** For users: names the store and the cause, and for `forbidden` the missing rule. */
  readonly detail: string;
  readonly retryAfterMs?: number | undefined;
}

/** The record isn't at the version that the write expected. A store may add the current copy. */
export interface Conflict {
  readonly kind: 'conflict';
  readonly current?: Copy | undefined;
}

export type WriteOutcome = Present | Conflict | Failure;

/** What to decode of a copy. A record that is absent reads as an empty one. */
export function storedIn(copy: Copy): StoredDocument {
  return copy.kind === 'present' ? copy : NO_RECORD;
}

export interface Annotation {
  /** A name that Kubernetes allows for an annotation, with a prefix. */
  readonly name: string;
  readonly text: string;
}

export interface CallOptions {
  /** The call settles within this time. A call that follows a failure uses a new connection. */
  readonly timeoutMs: number;
}

export interface Watch {
  close(): void;
  /**
   * A version of the whole store, up to which the watch has reported its record's newest change. A
   * watch that hears of no other record can't tell.
   */
  upTo?(): bigint | undefined;
}

/**
 * Keeps versioned documents, and changes them by compare-and-swap. No method throws, rejects, or
 * calls back before it has returned.
 */
export interface Store {
  /** A consistent read: it reflects every write that finished before the call. */
  read(address: Address, options: CallOptions): Promise<Copy | Failure>;
  /** Makes a record, which is empty without `document`. It is a conflict if one exists. */
  create(address: Address, options: CallOptions, document?: LockDocument): Promise<WriteOutcome>;
  /** Replaces `base`, a copy from this store, if it is still current. Never makes a record. */
  write(
    address: Address,
    base: Present,
    document: LockDocument,
    options: CallOptions,
  ): Promise<WriteOutcome>;
  /**
   * Sets one annotation, whatever the record's version, and so never loses a race. It is a conflict
   * only if the record has gone or its `uid` is no longer `base`'s. It never makes a record.
   */
  annotate(
    address: Address,
    base: Present,
    annotation: Annotation,
    options: CallOptions,
  ): Promise<WriteOutcome>;
  /**
   * Reports the current copy and then changes, reconnecting by itself. Copies may be late,
   * repeated or skipped: the engine orders them, and reads when it needs to be sure.
   */
  watch(address: Address, onCopy: (copy: Copy) => void): Watch;
  /** The store's own clock, from its last answer. Only minimum holds go by it. */
  time?(): StoreTime | undefined;
}
