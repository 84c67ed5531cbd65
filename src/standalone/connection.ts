import type { KeyDirectory, ListingStore } from '../engine/directory.ts';
import type {
  Address,
  Annotation,
  Copy,
  Failure,
  Present,
  Watch,
  WriteOutcome,
} from '../engine/store.ts';
import type { LockDocument } from '../lock/document.ts';
import type { StoreTime } from '../lock/timing.ts';
import type { MemoryStore } from '../stores/memory.ts';

const OUTAGE: Failure = {
  kind: 'failed',
  code: 'unavailable',
  detail: 'A test has begun an outage. DELETE /v1/testing/outage ends it.',
};

interface OpenWatch {
  readonly open: () => Watch;
  readonly onOutage: (() => void) | undefined;
  /** Unset during an outage. */
  current: Watch | undefined;
}

/** One engine's way to the records. During an outage its calls fail, and its watches are silent. */
export class StoreConnection implements ListingStore {
  readonly directory: KeyDirectory = {
    scan: (lock, request) => this.#call(() => this.#store.directory.scan(lock, request)),
    watch: (lock, listener) =>
      this.#watch(
        () => this.#store.directory.watch(lock, listener),
        () => listener.onFailure(OUTAGE),
      ),
  };
  readonly #store: MemoryStore;
  readonly #watches = new Set<OpenWatch>();
  #down = false;

  constructor(store: MemoryStore) {
    this.#store = store;
  }

  setDown(down: boolean): void {
    if (down === this.#down) return;
    this.#down = down;
    for (const watch of this.#watches) {
      watch.current?.close();
      watch.current = down ? undefined : watch.open();
      if (down) watch.onOutage?.();
    }
  }

  time(): StoreTime {
    return this.#store.time();
  }

  read(address: Address): Promise<Copy | Failure> {
    return this.#call(() => this.#store.read(address));
  }

  create(...call: Parameters<MemoryStore['create']>): Promise<WriteOutcome> {
    return this.#call(() => this.#store.create(...call));
  }

  write(address: Address, base: Present, document: LockDocument): Promise<WriteOutcome> {
    return this.#call(() => this.#store.write(address, base, document));
  }

  annotate(address: Address, base: Present, annotation: Annotation): Promise<WriteOutcome> {
    return this.#call(() => this.#store.annotate(address, base, annotation));
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    return this.#watch(() => this.#store.watch(address, onCopy));
  }

  #call<T>(perform: () => Promise<T>): Promise<T | Failure> {
    return this.#down ? Promise.resolve(OUTAGE) : perform();
  }

  #watch(open: () => Watch, onOutage?: () => void): Watch {
    const watch = { open, onOutage, current: this.#down ? undefined : open() };
    this.#watches.add(watch);
    if (this.#down) queueMicrotask(() => this.#down && this.#watches.has(watch) && onOutage?.());
    return {
      close: () => {
        watch.current?.close();
        this.#watches.delete(watch);
      },
    };
  }
}
