import type { KubeClient } from '../../kube/client.ts';
import type { KubeFailure } from '../../kube/failure.ts';
import type { KubeObject, Resource } from '../../kube/resources.ts';
import { type Selection, listAndWatch } from '../../kube/watch.ts';
import { type Key, keyOf } from '../resource.ts';

export interface CacheOptions<T> {
  readonly selection: Omit<Selection, 'namespace'>;
  /** Empty for the whole cluster. */
  readonly namespaces: readonly string[];
  /** Whether the selection's label selector matches. */
  readonly selects?: (object: T) => boolean;
  /** The locks that an object belongs to, for `related`. */
  readonly locksOf?: (object: T) => readonly Key[];
  /** Called for each newer version and each removal, in order. */
  readonly onChange: (key: Key, object: T | undefined, previous: T | undefined) => void;
  /** Called when `state` changes for a namespace. */
  readonly onState: (failure: KubeFailure | undefined) => void;
}

/** One watch, and how far it has got. */
interface Feed {
  version: bigint | undefined;
  failure: KubeFailure | undefined;
}

const ALL = '';

function versionOf(object: KubeObject): bigint {
  return BigInt(object.metadata.resourceVersion);
}

/** The newest known version of each selected object, from watches and from our own calls. */
export class Cache<T extends KubeObject> {
  readonly #options: CacheOptions<T>;
  readonly #objects = new Map<Key, T>();
  readonly #byLock = new Map<Key, Set<T>>();
  readonly #feeds = new Map<string, Feed>();

  constructor(options: CacheOptions<T>) {
    this.#options = options;
  }

  get resource(): Resource {
    return this.#options.selection.resource;
  }

  start(client: KubeClient, signal: AbortSignal): void {
    const { selection, namespaces, onState } = this.#options;
    for (const namespace of namespaces.length > 0 ? namespaces : [ALL]) {
      const feed: Feed = { version: undefined, failure: undefined };
      this.#feeds.set(namespace, feed);
      const onList = (items: readonly T[], version: string): void => {
        const recovered = feed.version === undefined || feed.failure !== undefined;
        // After etcd was restored, what is cached is newer than the truth.
        const rolledBack = BigInt(version) < (feed.version ?? 0n);
        feed.version = BigInt(version);
        feed.failure = undefined;
        const listed = new Set(items.map((item) => keyOf(item)));
        for (const [key, object] of this.#objects) {
          if (this.#feedOf(object) !== feed) continue;
          if (rolledBack) this.forget(object);
          else if (!listed.has(key)) this.#drop(key, feed.version);
        }
        for (const item of items) this.#store(item);
        if (recovered) onState(undefined);
      };
      const onChange = (object: T, deleted: boolean): void => {
        feed.version = versionOf(object);
        if (deleted) this.#drop(keyOf(object), feed.version);
        else this.#store(object);
      };
      const onFailure = (failure: KubeFailure): void => {
        // A version that has become too old is routine, and the next list mends it.
        if (failure.status === 410 || feed.failure?.message === failure.message) return;
        feed.failure = failure;
        onState(failure);
      };
      const selected = { ...selection, namespace: namespace === ALL ? undefined : namespace };
      listAndWatch<T>(client, selected, { onList, onChange, onFailure }, signal);
    }
  }

  /** `synced` once the namespace has been listed; until then, the reason if a list has failed. */
  state(namespace: string): 'synced' | 'loading' | KubeFailure {
    const feed = this.#feeds.get(namespace) ?? this.#feeds.get(ALL);
    return feed?.version === undefined ? (feed?.failure ?? 'loading') : 'synced';
  }

  get(key: Key): T | undefined {
    return this.#objects.get(key);
  }

  keys(): Iterable<Key> {
    return this.#objects.keys();
  }

  /** The objects that belong to a lock. */
  related(lock: Key): T[] {
    return [...(this.#byLock.get(lock) ?? [])];
  }

  relatedLocks(): Iterable<Key> {
    return this.#byLock.keys();
  }

  /**
   * Stores an object that a call returned, so that the next reconcile needn't wait for the watch.
   */
  learn(object: T): void {
    // If the watch is already past this version, it knows better: the object may have gone since.
    const version = versionOf(object);
    if (version <= (this.#feedOf(object)?.version ?? 0n)) return;
    if (this.#options.selects?.(object) === false) this.#drop(keyOf(object), version);
    else this.#store(object);
  }

  /** Removes an object that a call has shown to be gone. */
  forget(object: T): void {
    this.#drop(keyOf(object), versionOf(object));
  }

  #feedOf({ metadata }: T): Feed | undefined {
    return this.#feeds.get(metadata.namespace ?? ALL) ?? this.#feeds.get(ALL);
  }

  #store(object: T): void {
    const key = keyOf(object);
    const previous = this.#objects.get(key);
    if (!previous || versionOf(previous) < versionOf(object)) this.#replace(key, object, previous);
  }

  #drop(key: Key, asOf: bigint): void {
    const previous = this.#objects.get(key);
    if (previous && versionOf(previous) <= asOf) this.#replace(key, undefined, previous);
  }

  #replace(key: Key, object: T | undefined, previous: T | undefined): void {
    const { locksOf, onChange } = this.#options;
    if (previous) {
      for (const lock of locksOf?.(previous) ?? []) {
        const related = this.#byLock.get(lock);
        related?.delete(previous);
        if (related?.size === 0) this.#byLock.delete(lock);
      }
    }
    if (object) {
      this.#objects.set(key, object);
      for (const lock of locksOf?.(object) ?? []) {
        this.#byLock.set(lock, (this.#byLock.get(lock) ?? new Set<T>()).add(object));
      }
    } else {
      this.#objects.delete(key);
    }
    onChange(key, object, previous);
  }
}
