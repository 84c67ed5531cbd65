import type { CallOptions, Failure, Store } from './store.ts';

/** The keys of one declaration of a lock. One that is declared again starts with none. */
export interface KeySpace {
  readonly lock: string;
  readonly owner: string;
}

/** What a store says of itself, for one key space. */
export interface Identity {
  readonly kind: 'identity';
  /** Random, and kept beside the keys: a store that has lost them has another. */
  readonly id: string;
  /** Changes whenever the server may have lost recent writes: on a restart or a failover. */
  readonly run: string;
  /** The number of the last pin that was activated, or 0. */
  readonly pinNumber: bigint;
  /** That was in this run. */
  readonly active: boolean;
}

/** The state of a store that a lock's record vouches for. */
export interface Binding {
  readonly space: KeySpace;
  readonly id: string;
  readonly run: string;
  readonly pinNumber: bigint;
}

export interface KeyOptions {
  /** A call found that the store no longer is what the binding says. */
  readonly onUnbound: () => void;
  /** How long a dead holder's record is needed beyond its lease duration. */
  readonly lockDelayMs: () => number;
}

/** A server that keeps keys and, unlike the cluster, may lose them or be mistaken for another. */
export interface OutsideStore {
  /** A digest of where it is, without credentials. */
  readonly address: string;
  /** Gives a key space that the store doesn't know a new id. */
  identify(space: KeySpace, options: CallOptions): Promise<Identity | Failure>;
  /**
   * Lets calls under `binding` through and shuts out all others, unless the store has changed or a
   * later pin is active. Every version is then above `floor`, those of existing records too.
   */
  activate(binding: Binding, floor: bigint, options: CallOptions): Promise<Identity | Failure>;
  /** The records. Each call checks, atomically, that `binding` is the active one. */
  keys(binding: Binding, options: KeyOptions): Store;
}

export function isOutside(store: Store | OutsideStore): store is OutsideStore {
  return 'identify' in store;
}
