import type { StoredDocument } from '../lock/document.ts';
import type { CallOptions, Failure, Store, Watch } from './store.ts';

/** The record of a key that has a holder or a waiter, or that can't be read. */
export interface StoredKey extends StoredDocument {
  /** The key's SHA-256 in hex, under which the store keeps the record. */
  readonly keyHash: string;
  /** The key's text, if the record has text with that hash. */
  readonly key: string | undefined;
}

export interface ScanRequest {
  /** The `next` of an earlier scan. It comes from the app, so it may be any text. */
  readonly cursor: string | undefined;
  readonly limit: number;
}

export interface Scanned {
  readonly kind: 'scanned';
  readonly keys: readonly StoredKey[];
  /** Unset once the scan has reached the end. */
  readonly next: string | undefined;
}

export type ScanOutcome = Scanned | { readonly kind: 'bad-cursor' } | Failure;

export interface DirectoryListener {
  /** All the keys in use: at the start, and again after a failure. */
  onList(keys: readonly StoredKey[]): void;
  /** `stored` is unset if the key isn't in use. */
  onChange(keyHash: string, stored: StoredKey | undefined): void;
  onFailure(failure: Failure): void;
}

/**
 * Finds the keys of a lock that are in use in one store. No method throws, rejects, or calls back
 * before it has returned.
 */
export interface KeyDirectory {
  /**
   * Returns at most `limit` keys, in one call to the store. It looks at a bounded number of
   * records, and so may return none before the end. A key that stays in use is never left out.
   */
  scan(lock: string, request: ScanRequest, options: CallOptions): Promise<ScanOutcome>;
  /** Reports changes, and reconnects by itself. A store that can't is scanned again and again. */
  watch?(lock: string, listener: DirectoryListener): Watch;
}

/** A store that can list keys. Every real one can; the rules of locking need no more than `Store`. */
export interface ListingStore extends Store {
  readonly directory: KeyDirectory;
}

export function directoryOf(store: Store | ListingStore): KeyDirectory {
  if ('directory' in store) return store.directory;
  throw new Error("this store can't list keys");
}
