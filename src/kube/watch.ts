import type { IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '../backoff.ts';
import type { KubeClient, Reply } from './client.ts';
import { messageOf } from './credentials.ts';
import { type KubeFailure, noAnswer } from './failure.ts';
import { LineSplitter } from './lines.ts';
import { type KubeObject, type List, type Query, type Resource, byName } from './resources.ts';

/** Which objects to list or watch. */
export interface Selection {
  readonly resource: Resource;
  /** All namespaces if left out. */
  readonly namespace?: string | undefined;
  readonly name?: string | undefined;
  readonly labelSelector?: string | undefined;
  /** Not together with `name`. */
  readonly fieldSelector?: string;
  /** Asks for `metadata` alone. */
  readonly metadataOnly?: boolean;
  /** Gives what to keep of an object. It runs page by page, so a long list is never held whole. */
  readonly keep?: (object: KubeObject) => KubeObject;
}

export interface Observer<T> {
  /** A list begins. It ends with `onList` or `onFailure`. */
  onListing?(): void;
  /** Everything that exists as of `version`: at the start, and again after any gap. */
  onList(items: readonly T[], version: string): void;
  /** A deleted object carries the version of its deletion. */
  onChange(object: T, deleted: boolean): void;
  /** Only for information: the watch retries by itself. */
  onFailure?(failure: KubeFailure): void;
}

export interface WatchTiming {
  /** A watch lives for one to two times this, so that a silent one is replaced. */
  readonly lifeMs: number;
  /** How long the server has to start a watch, and to end it when its life is over. */
  readonly timeoutMs: number;
  readonly firstBackoffMs: number;
  readonly maxBackoffMs: number;
}

const TIMING: WatchTiming = {
  lifeMs: 300_000,
  timeoutMs: 10_000,
  firstBackoffMs: 200,
  maxBackoffMs: 8000,
};

const PAGE_SIZE = '500';

/** The `Accept` header that asks for `metadata` alone. */
export function metadataAccept(kind: `PartialObjectMetadata${'' | 'List'}`): string {
  return `application/json;as=${kind};g=meta.k8s.io;v=v1`;
}

function selectors({ name, labelSelector, fieldSelector }: Selection): Query {
  return { labelSelector, fieldSelector: name === undefined ? fieldSelector : byName(name) };
}

function kept<T>({ keep }: Selection, object: T): T {
  return keep ? (keep(object as KubeObject) as T) : object;
}

/** A consistent list, read page by page. `timeoutMs` is for each page. */
export async function listAll<T>(
  client: KubeClient,
  selection: Selection,
  timeoutMs?: number,
): Promise<Reply<List<T>>> {
  const { resource, namespace, name } = selection;
  const accept = selection.metadataOnly ? metadataAccept('PartialObjectMetadataList') : undefined;
  const limit = name === undefined ? PAGE_SIZE : undefined;
  const items: T[] = [];
  let next: string | undefined;
  for (;;) {
    const query = { ...selectors(selection), limit, continue: next };
    const page = await client.call<Partial<List<T>> | null>(
      'list',
      { resource, namespace },
      { query, accept, timeoutMs },
    );
    if (!page.ok) return page;
    const metadata = page.body?.metadata;
    if (!isVersion(metadata?.resourceVersion)) {
      return noAnswer(`the answer from ${client.server} is not a list`);
    }
    for (const item of page.body?.items ?? []) items.push(kept(selection, item));
    next = metadata.continue;
    if (!next) return { ok: true, body: { metadata, items } };
  }
}

export function isVersion(text: unknown): text is string {
  return typeof text === 'string' && /^\d+$/.test(text);
}

type WatchEvent<T> = { readonly type: string; readonly object: T };

function parseEvent<T extends KubeObject>(line: string): WatchEvent<T> | KubeFailure {
  type Raw = Partial<KubeObject> & { code?: number; reason?: string; message?: string };
  const { type, object } = JSON.parse(line) as Partial<WatchEvent<Raw>>;
  if (type === 'ERROR') {
    const { code = 500, reason = 'Unknown', message = 'no cause given' } = object ?? {};
    return { ok: false, status: code, reason, message: `the watch ended: ${message}` };
  }
  if (type === undefined || !isVersion(object?.metadata?.resourceVersion)) {
    throw new Error('an event has no object');
  }
  return { type, object: object as T };
}

/** Hands on events until the stream ends. Resolves with a failure unless the server ended it. */
function consume<T extends KubeObject>(
  stream: IncomingMessage,
  deadlineMs: number,
  signal: AbortSignal,
  onEvent: (event: WatchEvent<T>) => void,
): Promise<KubeFailure | undefined> {
  return new Promise((resolve) => {
    const splitter = new LineSplitter();
    const end = (failure?: KubeFailure): void => {
      clearTimeout(deadline);
      signal.removeEventListener('abort', stop);
      stream.destroy();
      resolve(failure);
    };
    const stop = (): void => end();
    const deadline = setTimeout(() => end(noAnswer('the watch went silent')), deadlineMs);
    signal.addEventListener('abort', stop);
    if (signal.aborted) stop();

    stream.on('close', () => end(stream.complete ? undefined : noAnswer('the watch was cut')));
    stream.on('data', (chunk: Buffer) => {
      let events: (WatchEvent<T> | KubeFailure)[];
      try {
        events = splitter.push(chunk).map((line) => parseEvent<T>(line));
      } catch (error) {
        return end(noAnswer(`the watch sent garbage: ${messageOf(error)}`));
      }
      for (const event of events) {
        if (signal.aborted) return;
        if ('ok' in event) return end(event);
        onEvent(event);
      }
    });
  });
}

/**
 * Lists, then watches, until `signal` aborts or the client closes. After any failure it backs off
 * and lists again. An exception from the observer is a bug, and is not caught.
 */
export function listAndWatch<T extends KubeObject>(
  client: KubeClient,
  selection: Selection,
  observer: Observer<T>,
  signal: AbortSignal,
  timing: WatchTiming = TIMING,
): void {
  let version: string | undefined;

  async function watchOnce(): Promise<KubeFailure | undefined> {
    if (version === undefined) {
      observer.onListing?.();
      const list = await listAll<T>(client, selection);
      if (!list.ok) return list;
      if (signal.aborted) return undefined;
      // A quiet object's own version may be too old to watch from; the list's never is.
      version = list.body.metadata.resourceVersion;
      observer.onList(list.body.items, version);
      if (signal.aborted) return undefined;
    }
    const lifeSeconds = Math.ceil((timing.lifeMs * (1 + Math.random())) / 1000);
    const opened = await client.stream(
      { resource: selection.resource, namespace: selection.namespace },
      {
        accept: selection.metadataOnly ? metadataAccept('PartialObjectMetadata') : undefined,
        timeoutMs: timing.timeoutMs,
        query: {
          ...selectors(selection),
          watch: 'true',
          allowWatchBookmarks: 'true',
          resourceVersion: version,
          timeoutSeconds: String(lifeSeconds),
        },
      },
    );
    if (!opened.ok) return opened;
    // Watches by name may number thousands, and reconnecting them all would cost their renewals.
    const end =
      selection.name === undefined ? AbortSignal.any([signal, client.nextTimeout]) : signal;
    return consume<T>(opened.body, lifeSeconds * 1000 + timing.timeoutMs, end, (event) => {
      version = event.object.metadata.resourceVersion;
      if (event.type === 'BOOKMARK') return;
      observer.onChange(kept(selection, event.object), event.type === 'DELETED');
    });
  }

  async function run(): Promise<void> {
    const limits = { firstMs: timing.firstBackoffMs, maxMs: timing.maxBackoffMs };
    let failures = 0;
    for (;;) {
      const startedAt = performance.now();
      const failure = await watchOnce();
      if (signal.aborted || client.closed) return;
      if (failure) {
        version = undefined;
        observer.onFailure?.(failure);
      }
      // Only a watch that lasted counts as healthy: one that ends at once must not spin.
      if (performance.now() - startedAt > timing.timeoutMs + timing.maxBackoffMs) {
        failures = 0;
        if (!failure) continue;
      }
      failures += 1;
      const delayMs = backoffMs(limits, failures, Math.random());
      const waitMs = Math.max(delayMs, failure?.retryAfterMs ?? 0);
      const aborted = await sleep(waitMs, false, { signal }).catch(() => true);
      if (aborted) return;
    }
  }

  void run();
}
