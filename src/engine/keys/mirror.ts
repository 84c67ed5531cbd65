import { LockError } from '../../protocol/errors.ts';
import { KEY_LIMITS } from '../../protocol/keys.ts';
import type { Policy } from '../../protocol/wire.ts';
import { Alarm } from '../alarm.ts';
import type { Clock } from '../clock.ts';
import type { KeyDirectory, StoredKey } from '../directory.ts';
import { toLockError } from '../record/retry.ts';
import type { Watch } from '../store.ts';
import { type KeySource, scanKeys } from './listing.ts';

/** The pause between two scans of a store that has no watch. */
const SCAN_PAUSE_MS = 250;

/** After a long scan the pause is longer, so that the store is scanned a tenth of the time. */
const PAUSE_PER_SCAN_TIME = 9;

/** Beside a watch, the lock is read this often: for its policy, and to notice an outage. */
const LOCK_READ_MS = 5000;

const RETRY_MS = 1000;

export interface MirrorOptions {
  readonly clock: Clock;
  /** Finds the lock's keys anew, since they may move. Rejects with a `LockError` if it can't. */
  readonly locate: () => Promise<KeySource>;
  /** With more keys than this in use, the mirror reports trouble and keeps none of the further ones. */
  readonly maxKeys: number;
  /** Called with the keys that may have changed, and after any change of `trouble`. */
  readonly onChange: (keyHashes: Iterable<string>) => void;
}

/** Keeps a copy of the records of a lock's keys that are in use, until it is closed. */
export class KeyMirror {
  /** By their hashes. */
  keys = new Map<string, StoredKey>();
  /** The lock's policy. It is unset until the keys have been listed for the first time. */
  policy: Policy | undefined;
  /** Why `keys` may be out of date. */
  trouble: LockError | undefined;
  readonly #options: MirrorOptions;
  readonly #alarm: Alarm;
  #watched: { readonly directory: KeyDirectory; readonly watch: Watch | undefined } | undefined;
  #closed = false;

  constructor(options: MirrorOptions) {
    this.#options = options;
    this.#alarm = new Alarm(options.clock, () => void this.#refresh());
  }

  start(): void {
    void this.#refresh();
  }

  close(): void {
    this.#closed = true;
    this.#alarm.cancel();
    this.#stopWatching();
  }

  async #refresh(): Promise<void> {
    const { clock, locate } = this.#options;
    let pauseMs = LOCK_READ_MS;
    let scanStart = Infinity;
    try {
      const source = await locate();
      if (this.#closed) return;
      if (source.directory !== this.#watched?.directory) this.#stopWatching();
      if (source.directory.watch) {
        this.#watch(source);
      } else {
        scanStart = clock.now();
        pauseMs = SCAN_PAUSE_MS;
        this.#replace(await this.#scanAll(source), source.policy);
      }
    } catch (error) {
      if (!(error instanceof LockError)) throw error;
      // A watch may have gone silent too. A new one starts with a list, which ends the trouble.
      this.#stopWatching();
      this.#fail(error);
      pauseMs = RETRY_MS;
    }
    // A scan that timed out was no work for the store, and the end of an outage should show soon.
    const worked = !this.trouble || this.trouble.code === 'too-many';
    if (worked) pauseMs = Math.max(pauseMs, PAUSE_PER_SCAN_TIME * (clock.now() - scanStart));
    if (!this.#closed) this.#alarm.set(clock.now() + pauseMs);
  }

  async #scanAll(source: KeySource): Promise<StoredKey[]> {
    const found: StoredKey[] = [];
    let cursor: string | undefined;
    do {
      const scanned = await scanKeys(source, { cursor, limit: KEY_LIMITS.largestPage });
      found.push(...scanned.keys);
      cursor = scanned.next;
    } while (cursor !== undefined && found.length <= this.#options.maxKeys && !this.#closed);
    return found;
  }

  #watch({ lock, directory, policy }: KeySource): void {
    const policyChanged = JSON.stringify(policy) !== JSON.stringify(this.policy ?? policy);
    if (policyChanged) this.#stopWatching();
    this.#watched ??= {
      directory,
      watch: directory.watch?.(lock, {
        onList: (keys) => this.#replace(keys, policy),
        onChange: (keyHash, stored) => this.#update(keyHash, stored),
        onFailure: (failure) => this.#fail(toLockError(failure)),
      }),
    };
  }

  #stopWatching(): void {
    this.#watched?.watch?.close();
    this.#watched = undefined;
  }

  #replace(keys: readonly StoredKey[], policy: Policy): void {
    if (keys.length > this.#options.maxKeys) {
      this.#overflow();
      return;
    }
    const before = this.keys;
    this.keys = new Map(keys.map((stored) => [stored.keyHash, stored]));
    this.policy = policy;
    this.trouble = undefined;
    this.#tell(new Set([...before.keys(), ...this.keys.keys()]));
  }

  #update(keyHash: string, stored: StoredKey | undefined): void {
    if (stored) this.keys.set(keyHash, stored);
    else this.keys.delete(keyHash);
    if (this.keys.size > this.#options.maxKeys) this.#overflow();
    this.#tell([keyHash]);
  }

  #overflow(): void {
    this.#stopWatching();
    const detail = `More than ${this.#options.maxKeys} keys are in use, which is too many to follow. List them page by page.`;
    this.#fail(new LockError('too-many', detail));
  }

  #fail(error: LockError): void {
    this.trouble = error;
    this.#tell([]);
  }

  #tell(keyHashes: Iterable<string>): void {
    if (!this.#closed) this.#options.onChange(keyHashes);
  }
}
