import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Namespace,
  type Sidecar,
  eventually,
  freshNamespace,
  startOperator,
  startSidecar,
} from '../../support/index.ts';
import { modeSuite } from '../../support/mode-suite.ts';
import { KINDS, acquire, cycle, startBoth } from './servers.ts';

let servers: Awaited<ReturnType<typeof startBoth>>;
let ns: Namespace;
let a: Sidecar;
let b: Sidecar;
let c: Sidecar;

const storeArgs = () => KINDS.map((kind) => `--store=${kind}=${servers[kind].url}`);

beforeAll(async () => {
  [servers, ns] = await Promise.all([startBoth(), freshNamespace()]);
  // What an injected sidecar gets, from Secrets that end in a line break.
  const LEASEHOLD_STORE = KINDS.map((kind) => `${kind}=${servers[kind].url}\n`).join(',');
  [a, b, c] = await Promise.all([
    startSidecar({ in: ns, identity: 'a', args: storeArgs() }),
    startSidecar({ in: ns, identity: 'b', args: storeArgs() }),
    startSidecar({ in: ns, identity: 'c', env: { LEASEHOLD_STORE } }),
    startOperator({ in: ns }),
  ]);
});

for (const store of KINDS) modeSuite(`on ${store}`, () => ({ ns, sidecars: [a, b, c], store }));

async function declare(store: string, topic: string, spec = {}, namespace = ns) {
  await namespace.declareLock(`${store}-${topic}`, { keys: { store }, ...spec });
  return `${store}-${topic}`;
}

describe.concurrent.each(KINDS)('keys on %s', (kind) => {
  test("others are shown a new key's token", async () => {
    const lock = await declare(kind, 'fresh');
    const { token } = (await acquire(a, lock, 'new')).body;
    const holders = [{ token }];
    expect((await b.api.get(`/v1/locks/${lock}?key=new`)).body).toMatchObject({ holders });
    expect((await b.api.get(`/v1/locks/${lock}/keys`)).body.keys).toMatchObject([{ holders }]);
  });

  test('a free key expires, a held one much later, and data never; tokens rise', async () => {
    const server = servers[kind];
    const lock = await declare(kind, 'expiry', { lockDelaySeconds: 86_400 });
    const { token } = await cycle(a, lock, 'free');
    await cycle(a, lock, 'with data', { step: '7' });
    await acquire(a, lock, 'held');
    expect(await server.expiresInMs('free')).toSatisfy((ms: number) => ms > 15_000 && ms <= 60_000);
    expect(await server.expiresInMs('held')).toSatisfy(
      (ms: number) => ms > 86_400_000 && ms < Infinity,
    );
    expect(await server.expiresInMs('with data')).toBe(Infinity);

    await server.expire('free');
    await server.expire('with data');
    expect(await server.expiresInMs('free')).toBeLessThan(0);
    expect((await cycle(b, lock, 'free')).token).toBeGreaterThan(token);
    expect((await cycle(b, lock, 'with data')).data).toEqual({ step: '7' });
  });

  test("a lock that is declared again has higher tokens, and none of the old one's data", async () => {
    const lock = await declare(kind, 'again', { leaseDurationSeconds: 3 });
    const first = await cycle(a, lock, 'k', { step: '7' });
    const { uid } = (await ns.delete('leases', lock)).metadata;
    await eventually(async () => ((await ns.get('leases', lock))?.metadata.uid ?? uid) !== uid);
    const second = await eventually(() => cycle(b, lock, 'k'));
    expect(second.data, 'the lock itself was not deleted').toEqual({ step: '7' });
    expect(second.token).toBeGreaterThan(first.token);

    await ns.delete('distributedlocks', lock);
    await eventually(async () => !(await ns.get('distributedlocks', lock)));
    await declare(kind, 'again');
    const third = await eventually(() => cycle(a, lock, 'k'));
    expect(third.data).toEqual({});
    expect(third.token).toBeGreaterThan(second.token);
  });

  test('waiters keep their order through a suspension that outlasts the expiry', async () => {
    const server = servers[kind];
    const lock = await declare(kind, 'suspended', { suspend: true });
    const doomed = await startSidecar({ in: ns, args: storeArgs() });
    const join = async (sidecar: Sidecar, key: string) => {
      const stream = await sidecar.api.stream(`/v1/locks/${lock}/hold`, { key });
      await stream.next('waiting');
      return stream;
    };
    const queue = [await join(c, 'live'), await join(a, 'live'), await join(b, 'live')];
    await join(doomed, 'dead');
    await doomed.kill();
    expect(await server.expiresInMs('live')).toBeGreaterThan(3_000_000);

    // A watch reads every 20 s at most.
    for (const key of ['live', 'dead']) await server.age(key, 60_000);
    await eventually(async () => (await server.expiresInMs('live')) > 3_000_000, {
      timeoutMs: 50_000,
    });
    expect(await server.expiresInMs('dead')).toBeLessThan(60_000);

    await declare(kind, 'suspended', { suspend: false });
    for (const [index, stream] of queue.entries()) {
      await stream.next('granted');
      for (const later of queue.slice(index + 1)) expect(later.names).not.toContain('granted');
      stream.close();
    }
  });

  test('a record that is unreadable is refused, and other keys carry on', async () => {
    const lock = await declare(kind, 'garbled');
    await cycle(a, lock, 'garbled');
    await servers[kind].garble('garbled');
    const { body } = await acquire(b, lock, 'garbled');
    expect(body).toMatchObject({ status: 503, detail: expect.stringContaining("can't be read") });
    expect((await acquire(b, lock, 'sound')).status).toBe(200);
  });

  test("one try is enough to free a dead holder's key", async () => {
    const lock = await declare(kind, 'dead', { leaseDurationSeconds: 4 });
    const doomed = await startSidecar({ in: ns, args: storeArgs() });
    expect((await acquire(doomed, lock, 'k', { waitSeconds: 30 })).status).toBe(200);
    await doomed.kill();
    expect((await acquire(a, lock, 'k')).body.code).toBe('busy');
    const foundAt = performance.now();
    // Looking writes nothing, so it is the sidecar that tried which takes the holder out.
    const onlooker = await b.api.stream(`/v1/locks/${lock}/events?key=k`);
    const freed = await onlooker.next(({ holders }) => holders?.length === 0);
    // The exact bound is checked on the simulator's clock.
    expect(onlooker.receivedAt(freed) - foundAt).toBeLessThan(8000);
    expect((await acquire(c, lock, 'k')).status).toBe(200);
  });
});

test.concurrent('another namespace has keys of its own, and no API call for each', async () => {
  const other = await freshNamespace();
  const [sidecar] = await Promise.all([
    startSidecar({ in: other, args: storeArgs() }),
    startOperator({ in: other }),
  ]);
  const apiCalls = async () => {
    const { body } = await sidecar.metrics.get('/metrics');
    const counts = String(body).matchAll(
      /^leasehold_api_request_duration_seconds_count.* (\d+)$/gm,
    );
    return counts.reduce((sum, [, count]) => sum + Number(count), 0);
  };
  for (const kind of KINDS) {
    const lock = await declare(kind, 'everywhere');
    await declare(kind, 'everywhere', { leaseDurationSeconds: 600 }, other);
    expect((await acquire(a, lock, 'k')).status).toBe(200);
    expect((await acquire(sidecar, lock, 'k')).status).toBe(200);
    const before = await apiCalls();
    expect(before).toBeGreaterThan(0);
    for (let key = 0; key < 20; key++) await cycle(sidecar, lock, `order ${key}`);
    // The lock's watch may still have been starting.
    expect((await apiCalls()) - before).toBeLessThanOrEqual(2);
  }
});

test('none of this gave a store any trouble', () => {
  const logs = [a, b, c].flatMap((sidecar) => sidecar.logs()).filter(({ store }) => store);
  expect(new Set(logs.map(({ msg }) => msg))).toEqual(new Set(['using a store']));
});
