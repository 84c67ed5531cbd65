// The keys of the lock that is on screen.
import type { LockView, Query } from '../../console/views.ts';
import type { StoredKey } from '../../engine/directory.ts';
import { type Copy, storedIn } from '../../engine/store.ts';
import { LockError } from '../../protocol/errors.ts';
import type { Policy } from '../../protocol/wire.ts';
import { keyStoreOf } from '../../stores/outside.ts';
import { hashOfKey } from '../../stores/stored-key.ts';
import { NO_RECORD } from '../../lock/document.ts';
import { type KeyedLock, LockKeys } from '../status/keys.ts';
import { briefly } from './recent.ts';
import { type Summaries, type Summary, select } from './rows.ts';
import type { Scope } from './scope.ts';

/** An outside store has no watch, so it is scanned only while somebody looks. */
const LINGER_MS = 10_000;

const CALL = { timeoutMs: 2000 } as const;

export interface KeysOfLock {
  all(query: Query): Promise<LockView['keys']>;
  /** Resolves to the cause if the key can't be shown. */
  one(key: string | undefined, keyHash: string | undefined): Promise<Summary | string>;
}

interface Parent {
  readonly id: string;
  readonly policy: Policy;
  readonly summaries: Summaries;
}

/** `trouble` says why the scope has none of them. */
export function keysOnLeases(
  parent: Parent,
  scope: Scope,
  trouble: string | undefined,
): KeysOfLock {
  const { id, policy, summaries } = parent;
  return {
    all: async (query) => ({ ...select(summaries.keys(id, policy), query), trouble }),
    one: async (key, byHash = '') => {
      const keyHash = key === undefined ? byHash : hashOfKey(key);
      const found = scope.keys.get(id)?.get(keyHash);
      if (found) return summaries.keyOnLease(id, keyHash, found, policy);
      return trouble ?? summaries.keyInStore(id, { ...NO_RECORD, key, keyHash }, policy);
    },
  };
}

interface Followed {
  readonly keys: LockKeys;
  readonly listed: Promise<void>;
  readonly expiry: NodeJS.Timeout;
  copy: () => Copy;
}

/** The keys in outside stores of the locks that are on screen. */
export class OutsideKeys {
  readonly #followed = new Map<string, Followed>();

  of({ id, policy, summaries }: Parent, lock: KeyedLock): KeysOfLock {
    const list = async (): Promise<{ found: Summary[]; trouble: string | undefined }> => {
      const { keys, listed } = this.#follow(id, lock);
      await briefly(listed);
      const found = [...keys.stored.values()].map((one) => summaries.keyInStore(id, one, policy));
      return { found, trouble: keys.listed ? keys.trouble : 'The store has not answered yet.' };
    };
    return {
      all: async (query) => {
        const { found, trouble } = await list();
        return { ...select(found, query), trouble };
      },
      one: async (key, keyHash) => {
        if (key === undefined) {
          const { found, trouble = 'This key is no longer in use.' } = await list();
          return found.find(({ row }) => row.keyHash === keyHash) ?? trouble;
        }
        const stored = await readKey(lock, key);
        return typeof stored === 'string' ? stored : summaries.keyInStore(id, stored, policy);
      },
    };
  }

  #follow(id: string, lock: KeyedLock): Followed {
    const known = this.#followed.get(id);
    if (known) {
      known.copy = lock.copy;
      known.expiry.refresh();
      return known;
    }
    const keys = new LockKeys({ ...lock, copy: () => followed.copy() }, () => undefined);
    const expiry = setTimeout(() => {
      keys.close();
      this.#followed.delete(id);
    }, LINGER_MS);
    const followed: Followed = { keys, expiry, copy: lock.copy, listed: keys.start() };
    this.#followed.set(id, followed);
    return followed;
  }
}

/** Reads one key, in use or not. Resolves to the cause if it can't. */
async function readKey(lock: KeyedLock, key: string): Promise<StoredKey | string> {
  const { name, store, keyStores } = lock;
  const names = { key, keyHash: hashOfKey(key) };
  try {
    const copy = await keyStoreOf(name, lock.copy(), store, keyStores).read({ name, key }, CALL);
    return copy.kind === 'failed' ? copy.detail : { ...storedIn(copy), ...names };
  } catch (error) {
    if (!(error instanceof LockError)) throw error;
    return error.code === 'not-found' ? { ...NO_RECORD, ...names } : error.message;
  }
}
