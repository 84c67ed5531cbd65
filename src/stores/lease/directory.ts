import type {
  DirectoryListener,
  KeyDirectory,
  ScanOutcome,
  ScanRequest,
  StoredKey,
} from '../../engine/directory.ts';
import type { CallOptions, Failure, Watch } from '../../engine/store.ts';
import type { KubeClient } from '../../kube/client.ts';
import { type KubeFailure, noAnswer } from '../../kube/failure.ts';
import { type KubeObject, LEASES, type List } from '../../kube/resources.ts';
import { isVersion, listAndWatch } from '../../kube/watch.ts';
import { LABEL, splitLeaseName } from '../../protocol/names.ts';
import { keyInUse } from '../stored-key.ts';
import { failed } from './failure.ts';
import { type Lease, copyOf } from './object.ts';

/** A scan reads at least this many Leases, because many may be idle. */
const FEWEST_LEASES = 100;

/**
 * The hash of the last key that was passed, and the API server's token for the part of the list to
 * read next. That part may start before the key, since a page can end in the middle of one.
 */
const CURSOR = /^([0-9a-f]{64}|)\.([\w-]*)$/;

function hashIn(lock: string, { metadata }: KubeObject): string | undefined {
  const { name, keyHash } = splitLeaseName(metadata.name);
  return name === lock ? keyHash : undefined;
}

function storedIn(lock: string, lease: Lease): StoredKey | undefined {
  const keyHash = hashIn(lock, lease);
  return keyHash === undefined ? undefined : keyInUse(keyHash, copyOf(lease));
}

function failedList(lock: string, failure: KubeFailure): Failure {
  return failed({ name: lock, key: '' }, failure);
}

/** Finds a lock's keys by the label on their Leases. The API server lists those by name. */
export class LeaseDirectory implements KeyDirectory {
  readonly #client: KubeClient;
  readonly #target: { readonly resource: typeof LEASES; readonly namespace: string };

  constructor(client: KubeClient, namespace: string) {
    this.#client = client;
    this.#target = { resource: LEASES, namespace };
  }

  async scan(
    lock: string,
    { cursor = '.', limit }: ScanRequest,
    { timeoutMs }: CallOptions,
  ): Promise<ScanOutcome> {
    const [, after, token] = CURSOR.exec(cursor) ?? [];
    if (after === undefined) return { kind: 'bad-cursor' };
    const query = {
      labelSelector: `${LABEL.lock}=${lock}`,
      // The lock's own Lease has the label too.
      limit: String(Math.max(limit + 1, FEWEST_LEASES)),
      continue: token || undefined,
    };
    const request = { query, timeoutMs };
    const reply = await this.#client.call<Partial<List<Lease>> | null>(
      'list',
      this.#target,
      request,
    );
    if (!reply.ok) {
      // The token has expired. The list starts again, and passes over the keys up to `after`.
      if (token && reply.status === 410) return { kind: 'scanned', keys: [], next: `${after}.` };
      return token && reply.status === 400 ? { kind: 'bad-cursor' } : failedList(lock, reply);
    }
    const { metadata, items } = reply.body ?? {};
    if (!isVersion(metadata?.resourceVersion)) {
      return failedList(lock, noAnswer(`the answer from ${this.#client.server} is not a list`));
    }
    const found = (items ?? [])
      .filter((lease) => (hashIn(lock, lease) ?? '') > after)
      .flatMap((lease) => storedIn(lock, lease) ?? []);
    const keys = found.slice(0, limit);
    const rest = found.length > limit ? token : metadata.continue || undefined;
    const next = rest === undefined ? undefined : `${keys.at(-1)?.keyHash ?? after}.${rest}`;
    return { kind: 'scanned', keys, next };
  }

  watch(lock: string, listener: DirectoryListener): Watch {
    const stop = new AbortController();
    const keep = (lease: KubeObject): KubeObject => {
      const { name, uid, resourceVersion } = lease.metadata;
      return storedIn(lock, lease) ? lease : { metadata: { name, uid, resourceVersion } };
    };
    listAndWatch<Lease>(
      this.#client,
      { ...this.#target, labelSelector: `${LABEL.lock}=${lock}`, keep },
      {
        onList: (leases) => listener.onList(leases.flatMap((lease) => storedIn(lock, lease) ?? [])),
        onChange: (lease, deleted) => {
          const keyHash = hashIn(lock, lease);
          if (keyHash) listener.onChange(keyHash, deleted ? undefined : storedIn(lock, lease));
        },
        onFailure: (failure) => listener.onFailure(failedList(lock, failure)),
      },
      stop.signal,
    );
    return { close: () => stop.abort() };
  }
}
