import type { ServerResponse } from 'node:http';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { systemClock, systemRandom } from '../../src/cli/system.ts';
import { LEASES } from '../../src/kube/resources.ts';
import { Api } from '../../src/operator/runtime/api.ts';
import { Cache } from '../../src/operator/runtime/cache.ts';
import { type Outcome, QUEUE_LIMITS, WorkQueue } from '../../src/operator/runtime/queue.ts';
import { onCleanUp } from '../support/cleanup.ts';
import { eventually } from '../support/eventually.ts';
import { scriptedServer } from './kube/api-server.ts';

describe('writes', () => {
  const target = { resource: LEASES, namespace: 'ns', name: 'a' };

  test('none is sent once the leadership has run out', async () => {
    const { calls, client } = await scriptedServer((response) => response.end('{}'));
    const left = [5000, 0];
    const api = new Api(client(), () => left.shift()!);
    expect(await api.write('update', target, {})).toMatchObject({ ok: true });
    expect(await api.write('update', target, {})).toMatchObject({ ok: false });
    expect(calls).toHaveLength(1);
  });

  test('one in flight is given up when the leadership ends', async () => {
    const { client } = await scriptedServer(() => {});
    const reply = await new Api(client(), () => 80).write('update', target, {});
    expect(reply).toMatchObject({ message: expect.stringContaining('within 80 ms') });
  });
});

describe('the cache', () => {
  const object = (version: number) => ({
    metadata: { name: 'a', namespace: 'ns', uid: 'u', resourceVersion: `${version}` },
  });

  /** Each list gives the object at the next of `versions`. */
  async function started(...versions: number[]) {
    const watches: ServerResponse[] = [];
    const { client } = await scriptedServer((response, { url }) => {
      if (url.searchParams.has('watch')) return void watches.push(response);
      const item = object(versions.shift()!);
      response.end(JSON.stringify({ metadata: item.metadata, items: [item] }));
    });
    const seen: unknown[] = [];
    const cache = new Cache({
      selection: { resource: LEASES },
      namespaces: [],
      onChange: (_key, current) => seen.push(current?.metadata.resourceVersion),
      onState: () => {},
    });
    const stop = new AbortController();
    onCleanUp(() => stop.abort());
    cache.start(client(), stop.signal);
    await eventually(() => watches.length > 0);
    const send = (type: string, body: object) =>
      watches[0]!.write(`${JSON.stringify({ type, object: body })}\n`);
    return { cache, seen, send };
  }

  test('neither a late event nor a late reply brings back an older version', async () => {
    const { cache, seen, send } = await started(10);
    cache.learn(object(12));
    send('MODIFIED', object(11));
    send('DELETED', object(14));
    await eventually(() => cache.get('ns/a') === undefined);
    cache.learn(object(13));
    expect(seen).toEqual(['10', '12', undefined]);
  });

  test('a list from a restored etcd replaces newer versions', async () => {
    const { cache, send } = await started(10, 5);
    send('ERROR', { code: 410 });
    await eventually(() => expect(cache.get('ns/a')).toEqual(object(5)));
  });
});

describe('the work queue', () => {
  afterEach(() => {
    vi.useRealTimers();
  });

  /** Each run takes 10 ms, and ends as `outcome` says. */
  function queueOf(outcome: Outcome = { kind: 'done', againAt: Infinity }) {
    vi.useFakeTimers();
    const starts: number[] = [];
    const work = async () => {
      starts.push(systemClock.now());
      await new Promise((resolve) => setTimeout(resolve, 10));
      return outcome;
    };
    return { starts, queue: new WorkQueue(work, systemClock, systemRandom) };
  }

  test('changes during a run cause one more run, after a pause', async () => {
    const { starts, queue } = queueOf();
    for (let change = 0; change < 5; change += 1) {
      queue.add('a');
      await vi.advanceTimersByTimeAsync(1);
    }
    await vi.advanceTimersByTimeAsync(60_000);
    expect(starts).toEqual([starts[0], starts[0]! + QUEUE_LIMITS.intervalMs]);
  });

  test('no more keys run at once than there are workers, and all are served', async () => {
    const { starts, queue } = queueOf();
    for (let key = 0; key < 100; key += 1) queue.add(`${key}`);
    await vi.advanceTimersByTimeAsync(5);
    expect(starts).toHaveLength(QUEUE_LIMITS.workers);
    await vi.advanceTimersByTimeAsync(1000);
    expect(starts).toHaveLength(100);
  });

  test('a key that keeps failing backs off, up to a limit', async () => {
    const { starts, queue } = queueOf({ kind: 'retry', againAt: Infinity });
    queue.add('a');
    await vi.advanceTimersByTimeAsync(100_000);
    const gapMs = starts.at(-1)! - starts.at(-2)!;
    expect(gapMs).toBeGreaterThan(0.7 * QUEUE_LIMITS.maxBackoffMs);
    expect(gapMs).toBeLessThan(1.1 * QUEUE_LIMITS.maxBackoffMs);
  });

  test('not even a change cuts Retry-After short', async () => {
    const { starts, queue } = queueOf({ kind: 'retry', againAt: Infinity, retryAfterMs: 3000 });
    queue.add('a');
    await vi.advanceTimersByTimeAsync(100);
    queue.add('a');
    await vi.advanceTimersByTimeAsync(2800);
    expect(starts).toHaveLength(1);
    await vi.advanceTimersByTimeAsync(200);
    expect(starts).toHaveLength(2);
  });
});
