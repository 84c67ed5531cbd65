import type {
  Address,
  CallOptions,
  Copy,
  Failure,
  Present,
  Store,
  Watch,
  WriteOutcome,
} from '../engine/store.ts';
import type { KubeClient } from '../kube/client.ts';
import { type KubeFailure, REASON, isTransient, noAnswer } from '../kube/failure.ts';
import { LEASES } from '../kube/resources.ts';
import { isVersion, listAll, listAndWatch } from '../kube/watch.ts';
import type { LockDocument } from '../lock/document.ts';
import {
  type Lease,
  type LeaseCopy,
  changedLease,
  copyOf,
  leaseLabels,
  leaseName,
  newLease,
} from './lease-object.ts';

export interface LeaseStoreOptions {
  /** Told why a watch is reconnecting, for the log. */
  readonly onWatchFailure?: (address: Address, failure: Failure) => void;
}

const KEY_RIGHTS = '. Each key has a Lease of its own, so give that rule no resourceNames.';

function failed(address: Address, failure: KubeFailure): Failure {
  const refusal = failure.reason === REASON.missingRule ? 'forbidden' : 'rejected';
  const advice = refusal === 'forbidden' && address.key !== undefined ? KEY_RIGHTS : '';
  return {
    kind: 'failed',
    code: isTransient(failure) ? 'unavailable' : refusal,
    detail: failure.message + advice,
    retryAfterMs: failure.retryAfterMs,
  };
}

function copyAt(items: readonly Lease[], listVersion: string): Copy {
  return items[0] ? copyOf(items[0]) : { kind: 'absent', version: BigInt(listVersion) };
}

/** Records kept as Leases of one namespace. Every call works under RBAC `resourceNames`. */
export class LeaseStore implements Store {
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #options: LeaseStoreOptions;

  constructor(client: KubeClient, namespace: string, options: LeaseStoreOptions = {}) {
    this.#client = client;
    this.#namespace = namespace;
    this.#options = options;
  }

  async read(address: Address, { timeoutMs }: CallOptions): Promise<Copy | Failure> {
    const deadline = performance.now() + timeoutMs;
    const found = await this.#call('get', address, undefined, timeoutMs);
    if ('kind' in found) return found;
    if (found.status !== 404) return failed(address, found);
    // A 404 has no version, and the engine must order this absence among other copies.
    const leftMs = Math.max(1, deadline - performance.now());
    const list = await listAll<Lease>(this.#client, this.#target(address), leftMs);
    return list.ok
      ? copyAt(list.body.items, list.body.metadata.resourceVersion)
      : failed(address, list);
  }

  async create(address: Address, { timeoutMs }: CallOptions): Promise<WriteOutcome> {
    const body = newLease(leaseName(address), { labels: leaseLabels(address.name) });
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
    const written = await this.#call('update', address, body, timeoutMs);
    if ('kind' in written) return written;
    // The API server takes a PUT on a Lease that has gone for a creation, which admission may
    // refuse before the `uid` is compared.
    const gone = written.status === 404 || written.reason === REASON.namespaceTerminating;
    return written.status === 409 || gone ? { kind: 'conflict' } : failed(address, written);
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    const stop = new AbortController();
    listAndWatch<Lease>(
      this.#client,
      this.#target(address),
      {
        onList: (items, version) => onCopy(copyAt(items, version)),
        onChange: (lease, deleted) =>
          onCopy(copyAt(deleted ? [] : [lease], lease.metadata.resourceVersion)),
        onFailure: (failure) => this.#options.onWatchFailure?.(address, failed(address, failure)),
      },
      stop.signal,
    );
    return { close: () => stop.abort() };
  }

  #target(address: Address): { resource: typeof LEASES; namespace: string; name: string } {
    return { resource: LEASES, namespace: this.#namespace, name: leaseName(address) };
  }

  async #call(
    verb: 'get' | 'update',
    address: Address,
    body: object | undefined,
    timeoutMs: number,
  ): Promise<LeaseCopy | KubeFailure> {
    const target = this.#target(address);
    const reply = await this.#client.call<Partial<Lease> | null>(verb, target, { body, timeoutMs });
    if (!reply.ok) return reply;
    return isVersion(reply.body?.metadata?.resourceVersion)
      ? copyOf(reply.body as Lease)
      : noAnswer(`the answer from ${this.#client.server} is not a Lease`);
  }
}
