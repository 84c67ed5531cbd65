import { addressId } from '../../../src/engine/store.ts';
import type { Address, Copy, Present, WriteOutcome } from '../../../src/engine/store.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../../../src/lock/document.ts';
import { ANNOTATION } from '../../../src/protocol/names.ts';
import type { Policy } from '../../../src/protocol/wire.ts';

export interface Author {
  readonly name: string;
  readonly kind: 'sidecar' | 'operator' | 'client-go' | 'admin';
  /** In true time. */
  readonly sentAt?: number;
  /** It sets an annotation, and leaves the state alone. */
  readonly patches?: boolean;
}

export const ADMIN: Author = { name: 'admin', kind: 'admin' };

/** The version with which a record was made, whether or not the store tells its readers. */
export function madeAt({ uid }: Present): bigint {
  return BigInt(uid.slice(uid.lastIndexOf('-') + 1)) + 1n;
}

/** The truth: versioned records, as an API server or an outside store keeps them. */
export class Server {
  /** A declared lock's Lease has a finalizer, except after `leasehold cleanup`. */
  addsFinalizers = true;
  readonly name: string;
  onChange: ((address: Address, copy: Copy, author: Author) => void) | undefined;
  readonly #records = new Map<string, Present>();
  readonly #watchers = new Map<string, Set<(copy: Copy) => void>>();
  /** As from an outside store, a conflict brings the current copy, and each copy the first version. */
  readonly #explains: boolean;
  #version: bigint;

  constructor(name: string, version = 100n, explains = false) {
    this.name = name;
    this.#version = version;
    this.#explains = explains;
  }

  read(address: Address): Copy {
    return this.#records.get(addressId(address)) ?? { kind: 'absent', version: this.#version };
  }

  create(address: Address, author: Author, document = EMPTY_DOCUMENT): WriteOutcome {
    if (this.read(address).kind === 'present') return this.#conflict(address);
    const uid = `${this.name}-${this.#version}`;
    return this.#put(address, { uid, deleting: false, document }, author);
  }

  write(address: Address, base: Present, document: LockDocument, author: Author): WriteOutcome {
    if (this.read(address).version !== base.version) return this.#conflict(address);
    return this.#put(address, { ...base, document }, author);
  }

  patch(address: Address, uid: string, changes: Record<string, string>, author: Author) {
    const copy = this.read(address);
    if (copy.kind === 'absent' || copy.uid !== uid) return this.#conflict(address);
    const { annotations, spec } = copy.document;
    const document = { annotations: { ...annotations, ...changes }, spec };
    return this.#put(address, { ...copy, document }, { ...author, patches: true });
  }

  /** Deletes the record, if it is still `base`. */
  remove(address: Address, base: Present, author: Author): boolean {
    if (this.read(address).version !== base.version) return false;
    this.#records.delete(addressId(address));
    this.#publish(address, { kind: 'absent', version: ++this.#version }, author);
    return true;
  }

  /** What a DELETE does to a Lease with a finalizer. */
  markDeleting(address: Address): void {
    const copy = this.read(address);
    if (copy.kind === 'present') this.#put(address, { ...copy, deleting: true }, ADMIN);
  }

  /** As `kubectl annotate`. It makes a record that is missing. */
  annotate(address: Address, changes: Record<string, string>): void {
    const copy = this.read(address);
    const { annotations, spec } = copy.kind === 'present' ? copy.document : EMPTY_DOCUMENT;
    const document = { annotations: { ...annotations, ...changes }, spec };
    if (copy.kind === 'present') this.write(address, copy, document, ADMIN);
    else this.create(address, ADMIN, document);
  }

  declare(name: string, policy: Partial<Policy>): void {
    this.annotate({ name }, { [ANNOTATION.policy]: JSON.stringify(policy) });
  }

  subscribe(address: Address, watcher: (copy: Copy) => void): () => void {
    const id = addressId(address);
    const watchers = this.#watchers.get(id) ?? new Set();
    this.#watchers.set(id, watchers.add(watcher));
    return () => watchers.delete(watcher);
  }

  #conflict(address: Address): WriteOutcome {
    return { kind: 'conflict', current: this.#explains ? this.read(address) : undefined };
  }

  #put(address: Address, from: Omit<Present, 'kind' | 'version'>, author: Author): Present {
    const { uid, deleting, document } = from;
    const hasFinalizer = this.addsFinalizers && ANNOTATION.policy in document.annotations;
    const version = ++this.#version;
    const stored: Present = { kind: 'present', version, uid, deleting, hasFinalizer, document };
    const tells = this.#explains || version === madeAt(stored);
    const copy = { ...stored, firstVersion: tells ? madeAt(stored) : undefined };
    this.#records.set(addressId(address), copy);
    this.#publish(address, copy, author);
    return copy;
  }

  #publish(address: Address, copy: Copy, author: Author): void {
    this.onChange?.(address, copy, author);
    for (const watcher of this.#watchers.get(addressId(address)) ?? []) watcher(copy);
  }
}
