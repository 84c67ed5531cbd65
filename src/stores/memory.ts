import type { ListingStore } from '../engine/directory.ts';
import { addressId } from '../engine/store.ts';
import type {
  Address,
  Annotation,
  CallOptions,
  Copy,
  Present,
  Watch,
  WriteOutcome,
} from '../engine/store.ts';
import { decode } from '../lock/codec.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../lock/document.ts';
import type { StoreTime } from '../lock/timing.ts';
import { isCollectable } from '../lock/upkeep.ts';
import { MemoryDirectory } from './memory-directory.ts';

/** Idle records are dropped each time that the store has grown by this many. */
const COLLECT_EVERY = 10_000;

/** Records in this process's memory, for developing an app without a cluster. */
export class MemoryStore implements ListingStore {
  readonly #records = new Map<string, Present>();
  readonly directory = new MemoryDirectory(this.#records);
  readonly #watchers = new Map<string, Set<(copy: Copy) => void>>();
  #version: bigint;
  #collectAt = COLLECT_EVERY;

  /**
   * Versions start above `floor`. A floor taken from the time keeps tokens rising over a restart.
   */
  constructor(floor = 0n) {
    this.#version = floor;
  }

  time(): StoreTime {
    return { earliestMs: Date.now(), latestMs: Date.now() };
  }

  read(address: Address): Promise<Copy> {
    return Promise.resolve(this.#current(addressId(address)));
  }

  create(
    address: Address,
    _options?: CallOptions,
    document = EMPTY_DOCUMENT,
  ): Promise<WriteOutcome> {
    const id = addressId(address);
    const current = this.#records.get(id);
    if (current) return Promise.resolve({ kind: 'conflict', current });
    if (this.#records.size >= this.#collectAt) this.collect();
    return Promise.resolve(this.#put(address, String(this.#version + 1n), document));
  }

  write(address: Address, base: Present, document: LockDocument): Promise<WriteOutcome> {
    const id = addressId(address);
    const current = this.#current(id);
    const matches = current.kind === 'present' && current.version === base.version;
    return Promise.resolve(
      matches ? this.#put(address, base.uid, document) : { kind: 'conflict', current },
    );
  }

  annotate(address: Address, base: Present, { name, text }: Annotation): Promise<WriteOutcome> {
    const id = addressId(address);
    const current = this.#current(id);
    if (current.kind === 'absent' || current.uid !== base.uid) {
      return Promise.resolve({ kind: 'conflict', current });
    }
    const annotations = { ...current.document.annotations, [name]: text };
    return Promise.resolve(this.#put(address, base.uid, { ...current.document, annotations }));
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    const id = addressId(address);
    const watchers = this.#watchers.get(id) ?? new Set();
    const watcher = (copy: Copy): void => {
      queueMicrotask(() => {
        if (watchers.has(watcher)) onCopy(copy);
      });
    };
    this.#watchers.set(id, watchers.add(watcher));
    watcher(this.#current(id));
    return {
      close: () => {
        if (watchers.delete(watcher) && watchers.size === 0) this.#watchers.delete(id);
      },
    };
  }

  /** Drops the idle records that nobody watches. */
  collect(): void {
    for (const [id, copy] of this.#records) {
      if (this.#watchers.has(id)) continue;
      const decoded = decode(copy);
      if (decoded.kind === 'record' && isCollectable(decoded.record, copy.version)) {
        this.#records.delete(id);
      }
    }
    this.#version += 1n;
    this.#collectAt = this.#records.size + COLLECT_EVERY;
  }

  #current(id: string): Copy {
    return this.#records.get(id) ?? { kind: 'absent', version: this.#version };
  }

  #put(address: Address, uid: string, document: LockDocument): Present {
    const id = addressId(address);
    this.#version += 1n;
    const copy: Present = {
      kind: 'present',
      version: this.#version,
      uid,
      firstVersion: BigInt(uid),
      deleting: false,
      document,
    };
    this.#records.set(id, copy);
    if (address.key !== undefined) this.directory.written(address.name, address.key, copy);
    for (const watcher of this.#watchers.get(id) ?? []) watcher(copy);
    return copy;
  }
}
