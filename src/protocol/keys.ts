import type { HolderInfo, WaiterInfo } from './wire.ts';

export const KEY_LIMITS = {
  defaultPage: 500,
  largestPage: 1000,
  /** A stream of keys keeps those that are in use in the sidecar's memory. */
  streamed: 10_000,
} as const;

/** One key of a lock. It is in use while it has a holder or a waiter. */
export interface KeyInfo {
  /** `null` if the lock hides its keys' text, or the key's record doesn't have it. */
  readonly key: string | null;
  /** The key's SHA-256, in hex. */
  readonly keyHash: string;
  readonly holders: readonly HolderInfo[];
  readonly waiters: readonly WaiterInfo[];
  /** Why the key's record can't be read. Its holders and waiters are then unknown. */
  readonly unreadable?: string | undefined;
}

export interface KeyPage {
  readonly keys: readonly KeyInfo[];
  /** Asks for the next page. Only the last page lacks it: an earlier one may be short, or empty. */
  readonly continue?: string | undefined;
}

export type KeyEvent =
  /** A key with no holder and no waiter is no longer in use, unless it is `unreadable`. */
  | ({ readonly event: 'key' } & KeyInfo)
  /** The `key` events so far describe all the keys that are in use. */
  | { readonly event: 'synced' }
  /** Changes may be missing until the next `synced`. */
  | { readonly event: 'stale'; readonly detail: string };

export type KeyStreamEvent = KeyEvent | { readonly event: 'ping' };
