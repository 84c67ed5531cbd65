import type {
  DirectoryListener,
  KeyDirectory,
  ScanOutcome,
  ScanRequest,
  StoredKey,
} from '../engine/directory.ts';
import type { Present, Watch } from '../engine/store.ts';
import { hashOfKey, isKeyHash, keyInUse } from './stored-key.ts';

/** How many of the sorted `keys` have a hash up to and including `keyHash`. */
function countUpTo(keys: readonly StoredKey[], keyHash: string): number {
  let [low, high] = [0, keys.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((keys[middle]?.keyHash ?? '') <= keyHash) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The keys that are in use in a `MemoryStore`, which tells it of each write. */
export class MemoryDirectory implements KeyDirectory {
  /** Each lock's keys, sorted by hash. */
  readonly #locks = new Map<string, StoredKey[]>();
  readonly #listeners = new Map<DirectoryListener, string>();

  update(lock: string, key: string, copy: Present): void {
    const keyHash = hashOfKey(key);
    const stored = keyInUse(keyHash, copy);
    const keys = this.#locks.get(lock) ?? [];
    const end = countUpTo(keys, keyHash);
    const known = keys[end - 1]?.keyHash === keyHash ? 1 : 0;
    keys.splice(end - known, known, ...(stored ? [stored] : []));
    if (keys.length > 0) this.#locks.set(lock, keys);
    else this.#locks.delete(lock);
    for (const [listener, watched] of this.#listeners) {
      if (watched === lock) this.#later(listener, () => listener.onChange(keyHash, stored));
    }
  }

  scan(lock: string, { cursor, limit }: ScanRequest): Promise<ScanOutcome> {
    if (cursor !== undefined && !isKeyHash(cursor)) return Promise.resolve({ kind: 'bad-cursor' });
    const all = this.#locks.get(lock) ?? [];
    const start = countUpTo(all, cursor ?? '');
    const keys = all.slice(start, start + limit);
    const next = start + limit < all.length ? keys.at(-1)?.keyHash : undefined;
    return Promise.resolve({ kind: 'scanned', keys, next });
  }

  watch(lock: string, listener: DirectoryListener): Watch {
    const keys = [...(this.#locks.get(lock) ?? [])];
    this.#listeners.set(listener, lock);
    this.#later(listener, () => listener.onList(keys));
    return { close: () => void this.#listeners.delete(listener) };
  }

  #later(listener: DirectoryListener, tell: () => void): void {
    queueMicrotask(() => this.#listeners.has(listener) && tell());
  }
}
