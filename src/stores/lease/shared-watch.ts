import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '../../backoff.ts';
import type { Copy } from '../../engine/store.ts';
import type { KubeClient } from '../../kube/client.ts';
import type { KubeFailure } from '../../kube/failure.ts';
import { type KubeObject, LEASES } from '../../kube/resources.ts';
import { listAll, listAndWatch } from '../../kube/watch.ts';
import { type Lease, copyAt } from './object.ts';

const READ_BACKOFF = { firstMs: 200, maxMs: 8000 } as const;

/**
 * A watch that has missed a change is restarted if it has been silent this long, or is this old.
 */
export const DOUBT_MS = { silence: 1500, age: 30_000 } as const;

export interface SharedWatchUser {
  /** The names of the Leases that matter at this moment. */
  readonly names: Pick<ReadonlyMap<string, unknown>, 'has' | 'keys'>;
  /** The version of the last copy that was reported for one of them. */
  versionOf(name: string): bigint | undefined;
  onCopy(name: string, copy: Copy): void;
  /** The namespace has been listed, so the watch serves every name from here on. */
  onListed(): void;
  onFailure(failure: KubeFailure): void;
}

/**
 * One watch of all the Leases of a namespace. It has no label selector, because a Lease that
 * someone else made has none of our labels. It keeps nothing of the Leases that don't matter.
 */
export class SharedWatch {
  listed = false;
  readonly #client: KubeClient;
  readonly #selection: { readonly resource: typeof LEASES; readonly namespace: string };
  readonly #user: SharedWatchUser;
  /** The names whose reports may have a gap, and how many reads are under way to close it. */
  readonly #unread = new Map<string, number>();
  #version: bigint | undefined;
  #stop = new AbortController();
  #closed = false;
  #isListing = false;
  #startedAt = 0;
  #heardAt = 0;

  constructor(client: KubeClient, namespace: string, user: SharedWatchUser) {
    this.#client = client;
    this.#selection = { resource: LEASES, namespace };
    this.#user = user;
  }

  /** Starts the watch, in place of the one that runs. */
  start(): void {
    const user = this.#user;
    const skipped = new WeakSet<KubeObject>();
    const isKnown = ({ metadata }: KubeObject): boolean =>
      user.versionOf(metadata.name) === BigInt(metadata.resourceVersion);
    const keep = (lease: KubeObject): KubeObject => {
      const { name, uid, resourceVersion } = lease.metadata;
      if (user.names.has(name) && !isKnown(lease)) return lease;
      const outline = { metadata: { name, uid, resourceVersion } };
      skipped.add(outline);
      return outline;
    };
    this.#stop.abort();
    this.#stop = new AbortController();
    listAndWatch<Lease>(
      this.#client,
      { ...this.#selection, keep },
      {
        onListing: () => {
          this.#isListing = true;
          this.#startedAt = this.#heardAt = performance.now();
        },
        onList: (items, version) => {
          const found = new Map(items.map((lease) => [lease.metadata.name, lease]));
          this.#heardAt = performance.now();
          this.#isListing = false;
          this.listed = true;
          for (const name of Array.from(user.names.keys())) {
            const lease = found.get(name);
            if (lease && isKnown(lease)) continue;
            // This name began to matter after its page of the list was read.
            if (lease && skipped.has(lease)) void this.read(name);
            else user.onCopy(name, copyAt(lease, version));
          }
          this.#version = BigInt(version);
          user.onListed();
        },
        onChange: (lease, deleted) => {
          const { name, resourceVersion } = lease.metadata;
          this.#heardAt = performance.now();
          this.#version = BigInt(resourceVersion);
          if (!user.names.has(name) || (!deleted && skipped.has(lease))) return;
          user.onCopy(name, copyAt(deleted ? undefined : lease, resourceVersion));
        },
        onFailure: (failure) => {
          this.#isListing = false;
          user.onFailure(failure);
        },
      },
      this.#stop.signal,
    );
  }

  /** Reports the current copy of a Lease that has begun to matter since the list. */
  async read(name: string): Promise<void> {
    const unread = this.#unread;
    unread.set(name, (unread.get(name) ?? 0) + 1);
    await this.#read(name);
    const left = (unread.get(name) ?? 0) - 1;
    if (left > 0) unread.set(name, left);
    else unread.delete(name);
  }

  /** The version of the namespace up to which the changes of this Lease have been reported. */
  upTo(name: string): bigint | undefined {
    return this.#unread.has(name) ? undefined : this.#version;
  }

  async #read(name: string): Promise<void> {
    const wanted = (): boolean =>
      !this.#closed && !this.#client.closed && this.#user.names.has(name);
    for (let failures = 1; wanted(); failures++) {
      const list = await listAll<Lease>(this.#client, { ...this.#selection, name });
      if (list.ok) {
        const { items, metadata } = list.body;
        if (wanted()) this.#user.onCopy(name, copyAt(items[0], metadata.resourceVersion));
        return;
      }
      const waitMs = backoffMs(READ_BACKOFF, failures, Math.random());
      await sleep(Math.max(waitMs, list.retryAfterMs ?? 0), undefined, { ref: false });
    }
  }

  /**
   * Notes that the watch has missed a change. Every lock that it serves may say so in turn, and
   * a new list would only add to the load of a watch that is merely slow. A list that is under
   * way is left to finish, since a long one would otherwise start over for good.
   */
  doubt(): void {
    if (this.#isListing) return;
    const now = performance.now();
    if (now - this.#heardAt > DOUBT_MS.silence || now - this.#startedAt > DOUBT_MS.age) {
      this.start();
    }
  }

  close(): void {
    this.#closed = true;
    this.#stop.abort();
  }
}
