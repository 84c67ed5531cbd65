import type { ListingStore } from '../../engine/directory.ts';
import type {
  Address,
  Annotation,
  CallOptions,
  Copy,
  Failure,
  Present,
  Watch,
  WriteOutcome,
} from '../../engine/store.ts';
import type { KubeClient } from '../../kube/client.ts';
import { type KubeFailure, REASON, noAnswer } from '../../kube/failure.ts';
import { LEASES } from '../../kube/resources.ts';
import { isVersion, listAll } from '../../kube/watch.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../../lock/document.ts';
import type { StoreTime } from '../../lock/timing.ts';
import { LeaseDirectory } from './directory.ts';
import { failed } from './failure.ts';
import {
  type Lease,
  type LeaseCopy,
  changedLease,
  copyAt,
  copyOf,
  hasLongLease,
  leaseLabels,
  leaseName,
  newLease,
} from './object.ts';
import { LeaseWatches } from './watches.ts';

export interface LeaseStoreOptions {
  /** Told why a watch is reconnecting, for the log. */
  readonly onWatchFailure?: (address: Address, failure: Failure) => void;
}

/** Records kept as Leases of one namespace. Every call works under RBAC `resourceNames`. */
export class LeaseStore implements ListingStore {
  readonly directory: LeaseDirectory;
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #watches: LeaseWatches;

  constructor(client: KubeClient, namespace: string, options: LeaseStoreOptions = {}) {
    this.directory = new LeaseDirectory(client, namespace);
    this.#client = client;
    this.#namespace = namespace;
    this.#watches = new LeaseWatches(client, namespace, (address, failure) =>
      options.onWatchFailure?.(address, failed(address, failure)),
    );
  }

  async read(address: Address, { timeoutMs }: CallOptions): Promise<Copy | Failure> {
    const deadline = performance.now() + timeoutMs;
    const found = await this.#call('get', address, undefined, timeoutMs);
    if ('kind' in found) return found;
    if (found.status !== 404) return failed(address, found);
    // A 404 has no version, but the engine needs one to order the absence among other copies. A
    // list has one.
    const leftMs = Math.max(1, deadline - performance.now());
    const list = await listAll<Lease>(this.#client, this.#target(address), leftMs);
    return list.ok
      ? copyAt(list.body.items[0], list.body.metadata.resourceVersion)
      : failed(address, list);
  }

  async create(
    address: Address,
    { timeoutMs }: CallOptions,
    { annotations, spec } = EMPTY_DOCUMENT,
  ): Promise<WriteOutcome> {
    const labels = leaseLabels(address.name, address.key !== undefined);
    const body = newLease(leaseName(address), { labels, annotations }, spec);
    const made = await this.#call('update', address, body, timeoutMs);
    if ('kind' in made) return made;
    return made.status === 409 ? { kind: 'conflict' } : failed(address, made);
  }

  async write(
    address: Address,
    base: Present,
    document: LockDocument,
    { timeoutMs }: CallOptions,
  ): Promise<WriteOutcome> {
    const body = changedLease((base as LeaseCopy).lease, document);
    const held = Boolean(base.document.spec.holderIdentity) && !hasLongLease(base);
    const written = await this.#call('update', address, body, timeoutMs, held);
    if ('kind' in written) return written;
    // The API server takes a PUT on a Lease that has gone for a creation, which admission may
    // refuse before the `uid` is compared.
    const gone = written.status === 404 || written.reason === REASON.namespaceTerminating;
    return written.status === 409 || gone ? { kind: 'conflict' } : failed(address, written);
  }

  async annotate(
    address: Address,
    { uid }: Present,
    { name, text }: Annotation,
    { timeoutMs }: CallOptions,
  ): Promise<WriteOutcome> {
    const body = { metadata: { uid, annotations: { [name]: text } } };
    const patched = await this.#call('patch', address, body, timeoutMs, true);
    if ('kind' in patched) return patched;
    // The API server takes another `uid` in a patch for an attempt to change that field.
    const replaced = patched.status === 422 && patched.message.includes('metadata.uid');
    const gone = patched.status === 404 || patched.status === 409;
    return replaced || gone ? { kind: 'conflict' } : failed(address, patched);
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    return this.#watches.open(address, onCopy);
  }

  time(): StoreTime | undefined {
    return this.#client.time();
  }

  #target(address: Address): { resource: typeof LEASES; namespace: string; name: string } {
    return { resource: LEASES, namespace: this.#namespace, name: leaseName(address) };
  }

  /**
   * Calls that a renewal may depend on go first: those for a Lease that is `held` or watched. Those
   * for attached keys don't, or thousands of releases could keep their heartbeat from renewing.
   */
  async #call(
    verb: 'get' | 'update' | 'patch',
    address: Address,
    body: object | undefined,
    timeoutMs: number,
    held = false,
  ): Promise<LeaseCopy | KubeFailure> {
    const target = this.#target(address);
    const request = { body, timeoutMs, urgent: held || this.#watches.isPressing(target.name) };
    const reply = await this.#client.call<Partial<Lease> | null>(verb, target, request);
    if (!reply.ok) return reply;
    return isVersion(reply.body?.metadata?.resourceVersion)
      ? copyOf(reply.body as Lease)
      : noAnswer(`the answer from ${this.#client.server} is not a Lease`);
  }
}
