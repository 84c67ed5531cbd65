import type { LockError } from '../../protocol/errors.ts';
import { KEY_LIMITS, type KeyEvent, type KeyInfo, type KeyPage } from '../../protocol/keys.ts';
import type { Clock } from '../clock.ts';
import type { ScanRequest } from '../directory.ts';
import type { Drivers } from './drivers.ts';
import { type KeySource, describeKey, pageOfKeys } from './listing.ts';
import { KeyMirror } from './mirror.ts';

export interface KeyListener {
  onEvent(event: KeyEvent): void;
  /** The keys can't be listed, and the listener has had no event. It won't be called again. */
  onRefusal(error: LockError): void;
}

type Shown = { readonly event: 'key' } & KeyInfo;

/** Turns one mirror's changes into events for all of a lock's listeners. Renewals make none. */
class KeyFeed {
  readonly #mirror: KeyMirror;
  readonly #onClose: () => void;
  readonly #listeners = new Set<KeyListener>();
  readonly #shown = new Map<string, Shown>();
  /** The last `synced` or `stale`. */
  #status: KeyEvent | undefined;

  constructor(clock: Clock, locate: () => Promise<KeySource>, onClose: () => void) {
    const onChange = (keyHashes: Iterable<string>): void => this.#apply(keyHashes);
    this.#mirror = new KeyMirror({ clock, locate, maxKeys: KEY_LIMITS.streamed, onChange });
    this.#onClose = onClose;
  }

  add(listener: KeyListener): void {
    this.#listeners.add(listener);
    if (this.#status)
      for (const event of [...this.#shown.values(), this.#status]) listener.onEvent(event);
    else if (this.#listeners.size === 1) this.#mirror.start();
  }

  remove(listener: KeyListener): void {
    if (this.#listeners.delete(listener) && this.#listeners.size === 0) this.close();
  }

  close(): void {
    this.#listeners.clear();
    this.#mirror.close();
    this.#onClose();
  }

  #apply(keyHashes: Iterable<string>): void {
    const { keys, policy, trouble } = this.#mirror;
    if (!policy) {
      const listeners = [...this.#listeners];
      this.close();
      if (trouble) for (const listener of listeners) listener.onRefusal(trouble);
      return;
    }
    for (const keyHash of keyHashes) {
      const [stored, before] = [keys.get(keyHash), this.#shown.get(keyHash)];
      if (stored) {
        const event: Shown = { event: 'key', ...describeKey(stored, policy) };
        if (JSON.stringify(event) === JSON.stringify(before)) continue;
        this.#shown.set(keyHash, event);
        this.#send(event);
      } else if (before) {
        this.#shown.delete(keyHash);
        const key = policy.hideKeyText ? null : before.key;
        this.#send({ event: 'key', key, keyHash, holders: [], waiters: [] });
      }
    }
    const status: KeyEvent = trouble
      ? { event: 'stale', detail: trouble.message }
      : { event: 'synced' };
    if (status.event === this.#status?.event) return;
    this.#status = status;
    this.#send(status);
  }

  #send(event: KeyEvent): void {
    for (const listener of this.#listeners) listener.onEvent(event);
  }
}

/** Shows which keys of a lock are in use, by any participant. */
export class KeyViews {
  readonly #clock: Clock;
  readonly #drivers: Drivers;
  readonly #feeds = new Map<string, KeyFeed>();

  constructor(clock: Clock, drivers: Drivers) {
    this.#clock = clock;
    this.#drivers = drivers;
  }

  async page(name: string, request: ScanRequest): Promise<KeyPage> {
    return pageOfKeys(await this.#drivers.keySource(name), request);
  }

  /** Tells `listener` of each key in use, and then of changes. Returns a function that ends that. */
  observe(name: string, listener: KeyListener): () => void {
    const locate = (): Promise<KeySource> => this.#drivers.keySource(name);
    const feed =
      this.#feeds.get(name) ?? new KeyFeed(this.#clock, locate, () => this.#feeds.delete(name));
    this.#feeds.set(name, feed);
    feed.add(listener);
    return () => feed.remove(listener);
  }

  close(): void {
    for (const feed of this.#feeds.values()) feed.close();
  }
}
