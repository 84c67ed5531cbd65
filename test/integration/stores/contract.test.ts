import { randomUUID } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import { connect } from '../../../src/cli/cluster.ts';
import type { Identity } from '../../../src/engine/outside-store.ts';
import type { Copy, Present } from '../../../src/engine/store.ts';
import { leaseName } from '../../../src/stores/lease-object.ts';
import { LeaseStore } from '../../../src/stores/lease.ts';
import { MemoryStore } from '../../../src/stores/memory.ts';
import { closeStores, openStores } from '../../../src/stores/outside.ts';
import { parseStoreUrl } from '../../../src/stores/url.ts';
import { eventually, freshNamespace, onCleanUp } from '../../support/index.ts';
import { type StoreUnderTest, storeContract } from '../../support/store-contract.ts';
import { KINDS, startBoth, startRelay } from './servers.ts';

const CALL = { timeoutMs: 30_000 };
const DOCUMENT = { annotations: { note: 'changed' }, spec: {} };

/** Above 2^53, where a number of Lua's or JavaScript's would no longer count by ones. */
const FLOOR = 2n ** 60n;

let servers: Awaited<ReturnType<typeof startBoth>>;
beforeAll(async () => {
  servers = await startBoth();
});

async function open(url: string) {
  const stores = await openStores([parseStoreUrl('orders', url)], 'shop');
  onCleanUp(() => closeStores(stores));
  return stores.get('orders')!;
}

const newSpace = () => ({ lock: 'orders', owner: randomUUID() as string });
const newKey = () => ({ name: 'orders', key: randomUUID() });

/** A client of the store, with `space` activated under the pin `pinNumber`. */
async function bind(url: string, space = newSpace(), pinNumber = 1n) {
  const outside = await open(url);
  const { id, run } = (await outside.identify(space, CALL)) as Identity;
  const binding = { space, id, run, pinNumber };
  expect(await outside.activate(binding, FLOOR + 1000n * pinNumber, CALL)).toMatchObject({ id });
  const keys = outside.keys(binding, { onUnbound: () => {}, lockDelayMs: () => 0 });
  return { outside, binding, keys };
}

describe('in memory', () => {
  storeContract(() => {
    const store = new MemoryStore();
    return { store, collect: () => store.collect() };
  });
});

describe('on Leases', () => {
  let subject: StoreUnderTest;
  beforeAll(async () => {
    const ns = await freshNamespace();
    const { client } = await connect({ kubeconfig: ns.kubeconfig });
    onCleanUp(() => client.close());
    const store = new LeaseStore(client, ns.name);
    subject = { store, collect: (address) => ns.delete('leases', leaseName(address)) };
  });
  storeContract(() => subject);
});

describe.each(KINDS)('on %s', (kind) => {
  let subject: StoreUnderTest;
  beforeAll(async () => {
    const server = servers[kind];
    const space = newSpace();
    const [store, peer] = [
      (await bind(server.url, space)).keys,
      (await bind(server.url, space)).keys,
    ];
    subject = { store, peer, keysOf: 'orders', collect: ({ key }) => server.expire(key!) };
  });
  storeContract(() => subject);

  test('a later pin shuts out the earlier one, and raises the versions of all records', async () => {
    const earlier = await bind(servers[kind].url);
    const key = newKey();
    const made = (await earlier.keys.create(key, CALL)) as Present;
    const later = await bind(servers[kind].url, earlier.binding.space, 2n);
    await earlier.outside.activate(earlier.binding, FLOOR, CALL);
    for (const outcome of [
      await earlier.keys.read(key, CALL),
      await earlier.keys.create(newKey(), CALL),
      await earlier.keys.write(key, made, DOCUMENT, CALL),
    ]) {
      expect(outcome).toMatchObject({ kind: 'failed', code: 'unavailable' });
    }
    const kept = (await later.keys.read(key, CALL)) as Present;
    expect(kept).toMatchObject({ uid: made.uid, document: made.document });
    expect(kept.version).toBeGreaterThan(FLOOR + 2000n);
    expect((await later.keys.write(key, made, DOCUMENT, CALL)).kind).toBe('conflict');
    expect((await later.keys.write(key, kept, DOCUMENT, CALL)).kind).toBe('present');
  });

  test('a watch learns of a change whose message it missed', async () => {
    const writer = await bind(servers[kind].url);
    const relay = await startRelay(servers[kind].url);
    const watcher = await bind(relay.url, writer.binding.space);
    const key = newKey();
    const copies: Copy[] = [];
    const watch = watcher.keys.watch(key, (copy) => copies.push(copy));
    await eventually(() => copies.length > 0);
    relay.silence();
    const { version } = (await writer.keys.create(key, CALL)) as Present;
    relay.drop();
    // Sooner than the regular re-read, so it is the new subscription that brings it.
    await eventually(() => copies.at(-1)?.version === version, { timeoutMs: 14_000 });
    watch.close();
  });

  test('a call on a silent connection ends in time, and the next takes a new one', async () => {
    const relay = await startRelay(servers[kind].url);
    const { keys } = await bind(relay.url);
    await Promise.all([1, 2, 3, 4].map(() => keys.read(newKey(), CALL)));
    relay.silence();
    const failure = await keys.read(newKey(), { timeoutMs: 100 });
    expect(failure).toMatchObject({
      code: 'unavailable',
      detail: expect.stringMatching(/"orders".*in time/),
    });
    expect((await keys.read(newKey(), CALL)).kind).toBe('absent');
  });
});

describe('Redis', () => {
  test('an eviction policy that could drop a held key is reported', async () => {
    const { url, command } = servers.redis;
    const store = await open(url);
    expect(await store.check()).toMatchObject([{ level: 'ok' }]);
    for (const policy of ['allkeys-lru', 'volatile-ttl']) {
      await command('CONFIG', 'SET', 'maxmemory-policy', policy, 'maxmemory', '1gb');
      const detail = expect.stringContaining(policy);
      expect(await store.check()).toContainEqual({ level: 'error', detail });
    }
    await command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
  });

  test('the documented ACL is enough, also once the scripts were flushed', async () => {
    const { port, command } = servers.redis;
    const commands = 'eval evalsha info select ping subscribe unsubscribe publish';
    const onKeys = 'hget hmget hset hincrby pexpire persist';
    const rights = `${commands} ${onKeys}`.split(' ').map((name) => `+${name}`);
    await command('ACL', 'SETUSER', 'app', 'on', '>pw', '~leasehold:*', '&leasehold:*', ...rights);
    const { keys } = await bind(`redis://app:pw@127.0.0.1:${port}/3`);
    const key = newKey();
    const copies: Copy[] = [];
    const watch = keys.watch(key, (copy) => copies.push(copy));
    await eventually(() => copies.length > 0);
    await command('SCRIPT', 'FLUSH');
    const { version } = (await keys.create(key, CALL)) as Present;
    await eventually(() => copies.at(-1)?.version === version);
    watch.close();
    expect(await command('ACL', 'LOG')).toBe('');
  });

  test('data of a newer format is refused, and left as it is', async () => {
    const { url, command } = servers.redis;
    const { outside, binding, keys } = await bind(url);
    const space = `leasehold:{shop/orders/${binding.space.owner}}`;
    await command('HSET', space, 'format', '2');
    const refusal = { code: 'rejected', detail: expect.stringContaining('format 2') };
    expect(await outside.identify(binding.space, CALL)).toMatchObject(refusal);
    expect(await keys.create(newKey(), CALL)).toMatchObject(refusal);
    expect(await command('KEYS', `${space}:*`)).toBe('');
  });
});

describe('PostgreSQL', () => {
  /** A schema with nothing in it. */
  async function schemaUrl(schema: string, settings = '') {
    await servers.postgres.query(`CREATE SCHEMA ${schema}`);
    const options = encodeURIComponent(`-c search_path=${schema} ${settings}`);
    return `${servers.postgres.url}?options=${options}`;
  }

  test('many who start at once make the tables once, and agree on the id', async () => {
    const url = await schemaUrl('crowd', '-c default_transaction_isolation=serializable');
    const space = newSpace();
    const stores = await Promise.all(Array.from({ length: 10 }, () => open(url)));
    const [first, ...others] = await Promise.all(stores.map((one) => one.identify(space, CALL)));
    expect(first).toMatchObject({ kind: 'identity' });
    for (const other of others) expect(other).toEqual(first);
    for (const store of stores) store.close();
  });

  test('tables of a newer format are refused', async () => {
    const { outside } = await bind(await schemaUrl('newer'));
    await servers.postgres.query('UPDATE newer.leasehold_format SET format = 2');
    const detail = expect.stringContaining('format 2');
    expect(await outside.identify(newSpace(), CALL)).toMatchObject({ code: 'rejected', detail });
    expect(await outside.check()).toEqual([{ level: 'error', detail }]);
  });

  test('a user that only has rights on the tables can use them, over a bounded pool', async () => {
    const { query, port } = servers.postgres;
    await query("CREATE USER app PASSWORD 'pw'");
    const url = `postgres://app:pw@127.0.0.1:${port}/postgres?pool=2`;
    await bind(servers.postgres.url);
    await query('GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app');
    const { keys } = await bind(url);
    const made = await Promise.all(Array.from({ length: 50 }, () => keys.create(newKey(), CALL)));
    expect(new Set(made.map(({ kind }) => kind))).toEqual(new Set(['present']));
    expect(await query("SELECT pid FROM pg_stat_activity WHERE usename = 'app'")).toHaveLength(2);
  });

  test('emptying the table of keys alone is noticed', async () => {
    const { keys } = await bind(await schemaUrl('truncated'));
    await servers.postgres.query('TRUNCATE truncated.leasehold_keys');
    expect((await keys.create(newKey(), CALL)).kind).toBe('failed');
  });

  test('whoever uses the store deletes the expired records, those of other locks too', async () => {
    const { query } = servers.postgres;
    const url = await schemaUrl('littered');
    const { keys } = await bind(url);
    await query(`INSERT INTO littered.leasehold_keys (space, key, document, expires_at)
      SELECT 'lock' || n % 2, n, '{}', now() - interval '1 s' FROM generate_series(1, 4500) n`);
    await keys.create(newKey(), CALL);
    await eventually(async () => (await query('SELECT FROM littered.leasehold_keys')).length === 1);
  });
});
