import { createHash } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import { Leasehold } from '../../../src/client/index.ts';
import {
  type Namespace,
  type Sidecar,
  eventually,
  freshNamespace,
  runLeasehold,
  startLeasehold,
  startOperator,
  startSidecar,
} from '../../support/index.ts';
import { KINDS, START, acquire, cycle, startBoth } from './servers.ts';

const IN_CLUSTER = ['kubernetes', ...KINDS] as const;
type Place = (typeof IN_CLUSTER)[number] | 'memory';

const AWKWARD = [
  'EU/2026 ü 🔒',
  'x\x1b[2J\r\n\x9b\u202e\0',
  '"holders":[],"waiters":[]',
  String.raw`\"holders\":[],\"waiters\":[]`,
  'k'.repeat(512),
];

let servers: Awaited<ReturnType<typeof startBoth>>;
let ns: Namespace;
let a: Sidecar;
let b: Sidecar;
let alone: Sidecar;
let env: Record<string, string>;

beforeAll(async () => {
  [servers, ns] = await Promise.all([startBoth(), freshNamespace()]);
  const LEASEHOLD_STORE = KINDS.map((kind) => `${kind}=${servers[kind].url}`).join(',');
  env = { KUBECONFIG: ns.kubeconfig, LEASEHOLD_STORE };
  [a, b, alone] = await Promise.all([
    startSidecar({ in: ns, identity: 'a', env }),
    startSidecar({ in: ns, identity: 'b', env }),
    startSidecar({ identity: 'a' }),
    startOperator({ in: ns }),
  ]);
});

const digest = (key: string) => createHash('sha256').update(key).digest('hex');
const identities = (entries: any[]) => entries.map(({ identity }) => identity);

/** A new lock, a sidecar that takes its keys, and one that looks at them. */
async function setUp(store: Place, topic: string, spec = {}) {
  const lock = `${store}-${topic}`;
  if (store === 'memory') return { lock, user: alone, viewer: alone };
  await ns.declareLock(lock, { keys: { store }, ...spec });
  return { lock, user: a, viewer: b };
}

async function pages(sidecar: Sidecar, lock: string, limit = 500) {
  const all: any[][] = [];
  let next = '';
  do {
    const path = `/v1/locks/${lock}/keys?limit=${limit}&continue=${next}`;
    const { status, body } = await sidecar.api.get(path);
    expect([status, body.detail]).toEqual([200, undefined]);
    all.push(body.keys);
    next = body.continue;
  } while (next);
  return all;
}

const listed = async (sidecar: Sidecar, lock: string) => (await pages(sidecar, lock)).flat();

/** Reads and changes a key's annotations behind the sidecars' backs. */
function record(store: (typeof IN_CLUSTER)[number], lock: string, key: string) {
  const where = `WHERE space LIKE '%/${lock}/%' AND key = '${digest(key)}'`;
  const { redis, postgres } = servers;
  const name = () => redis.command('KEYS', `leasehold:{*/${lock}/*}:${digest(key)}`);
  const read = async () => {
    if (store === 'kubernetes') return (await ns.get('leases', `${lock}.${digest(key)}`)).metadata;
    if (store === 'redis') return JSON.parse(await redis.command('HGET', await name(), 'document'));
    return JSON.parse(
      (await postgres.query(`SELECT document FROM leasehold_keys ${where}`))[0].document,
    );
  };
  return {
    text: async () => (await read()).annotations['leasehold.dev/key'],
    async set(annotation: string, value: string) {
      const change = { [`leasehold.dev/${annotation}`]: value };
      if (store === 'kubernetes') {
        return ns.patch('leases', `${lock}.${digest(key)}`, { metadata: { annotations: change } });
      }
      const document = await read();
      const text = JSON.stringify({
        ...document,
        annotations: { ...document.annotations, ...change },
      });
      if (store === 'redis') return redis.command('HSET', await name(), 'document', text);
      return postgres.query(`UPDATE leasehold_keys SET document = $1 ${where}`, [text]);
    },
  };
}

describe.each([...IN_CLUSTER, 'memory'] as const)('the keys in use in %s', (store) => {
  test('are listed by their text, with holders and waiters, and idle ones are not', async () => {
    const { lock, user, viewer } = await setUp(store, 'list');
    expect((await viewer.api.get(`/v1/locks/${lock}/keys`)).body).toEqual({ keys: [] });
    await cycle(user, lock, 'idle', { kept: 'yes' });
    for (const key of AWKWARD) await acquire(user, lock, key);
    const waiter = await viewer.api.stream(`/v1/locks/${lock}/hold`, { key: AWKWARD[1] });
    await waiter.next('waiting');

    await eventually(async () => {
      const keys = await listed(viewer, lock);
      expect(keys.map(({ key }) => key).toSorted()).toEqual(AWKWARD.toSorted());
      const key = AWKWARD[1]!;
      const { holders, waiters } = await new Leasehold({ url: viewer.api.url }).state(lock, {
        key,
      });
      expect([identities(holders), identities(waiters)]).toEqual([['a'], [viewer.identity]]);
      expect(keys).toContainEqual({ key, keyHash: digest(key), holders, waiters });
    });
  });

  test('come in pages, each key once', async () => {
    const { lock, user, viewer } = await setUp(store, 'pages', { leaseDurationSeconds: 600 });
    const keys = Array.from({ length: 110 }, (_, index) => `order/${index}`);
    for (const key of keys) await acquire(user, lock, key, { waitSeconds: 30 });
    for (const limit of [1, 7, 110]) {
      const all = await pages(viewer, lock, limit);
      expect(
        all
          .flat()
          .map(({ key }) => key)
          .toSorted(),
      ).toEqual(keys.toSorted());
      expect(all.flatMap(({ length }) => length || []).slice(0, -1)).toEqual(
        Array(Math.ceil(keys.length / limit) - 1).fill(limit),
      );
    }
    const client = new Leasehold({ url: viewer.api.url });
    expect(await Array.fromAsync(client.keys(lock, { pageSize: 50 }))).toHaveLength(keys.length);
  });

  test('are streamed: those of now, and then each change', async () => {
    const { lock, user, viewer } = await setUp(store, 'events');
    await acquire(user, lock, 'before');
    const stream = await viewer.api.stream(`/v1/locks/${lock}/keys/events`);
    expect(await stream.next()).toMatchObject({ event: 'key', key: 'before' });
    expect(await stream.next()).toEqual({ event: 'synced' });

    const { body: hold } = await acquire(user, lock, 'after');
    const taken = { event: 'key', key: 'after', holders: [{ token: hold.token }], waiters: [] };
    expect(await stream.next()).toMatchObject(taken);
    const seen: unknown[] = [];
    for await (const event of new Leasehold({ url: viewer.api.url }).watchKeys(lock)) {
      if (event.event !== 'key') break;
      seen.push(event.key);
    }
    expect(seen).toEqual(['before', 'after']);

    await user.api.patch(`/v1/holds/${hold.id}/data`, { shows: 'nowhere' });
    await user.api.delete(`/v1/holds/${hold.id}`);
    expect(await stream.next()).toEqual({ ...taken, keyHash: digest('after'), holders: [] });
  });

  test.for([
    'limit=0',
    'limit=1001',
    'limit=1.5',
    'limit=x',
    'continue=x',
    'continue=.AAAA',
    'key=k',
  ])('are not listed for ?%s', async (query) => {
    const { lock, viewer } = await setUp(store, 'input');
    const { status, body } = await viewer.api.get(`/v1/locks/${lock}/keys?${query}`);
    expect([status, body.field]).toEqual([400, query.split('=')[0]]);
  });
});

describe.each(IN_CLUSTER)('the text of keys in %s', (store) => {
  test("isn't believed if it has another hash, and an unreadable record is listed as such", async () => {
    const { lock } = await setUp(store, 'forged', { leaseDurationSeconds: 3600 });
    // A key's first holder answers an edit with a write, which would mend the text. Later ones don't.
    for (const key of ['mine', 'broken']) {
      await cycle(a, lock, key);
      await acquire(a, lock, key);
    }
    await record(store, lock, 'mine').set('key', '"yours"');
    await record(store, lock, 'broken').set('state', '{');
    const keys = await listed(b, lock);
    expect(keys.find(({ keyHash }) => keyHash === digest('mine'))).toMatchObject({
      key: null,
      holders: [{ identity: 'a' }],
    });
    expect(keys.find(({ key }) => key === 'broken').unreadable).toContain('leasehold.dev/state');
    const { stdout } = await runLeasehold(['status'], { env });
    expect(stdout).toContain(`${lock}[${digest('mine').slice(0, 8)}]`);
    expect(stdout).not.toContain('yours');
  });

  test('is hidden once the lock opts out, and dropped with the next write', async () => {
    const { lock } = await setUp(store, 'hidden', { leaseDurationSeconds: 6 });
    await acquire(a, lock, 'secret');
    expect(await record(store, lock, 'secret').text()).toBe('"secret"');
    const stream = await b.api.stream(`/v1/locks/${lock}/keys/events`);
    await stream.next('synced');

    await ns.declareLock(lock, { keys: { store }, leaseDurationSeconds: 6, hideKeyText: true });
    await eventually(async () => (await record(store, lock, 'secret').text()) === undefined);
    await stream.next(({ key, holders }) => key === null && holders.length === 1);
    await acquire(a, lock, 'secret too');
    expect(await record(store, lock, 'secret too').text()).toBeUndefined();
    expect((await listed(b, lock)).map(({ key }) => key)).toEqual([null, null]);

    await record(store, lock, 'secret').set('key', '"secret"');
    const shown = await Promise.all([
      listed(b, lock),
      runLeasehold(['status'], { env }),
      runLeasehold(['status', lock, '-ojson'], { env }),
    ]);
    expect(JSON.stringify(shown)).not.toContain('secret');
  });

  test("is shown by status, and can't steer the terminal", async () => {
    const { lock } = await setUp(store, 'status');
    expect((await runLeasehold(['status', lock], { env })).stdout).toContain('No key is in use.');
    await cycle(a, lock, 'idle');
    for (const key of ['order/17', AWKWARD[1]!]) await acquire(a, lock, key);
    const [one, json, list] = await Promise.all([
      runLeasehold(['status', lock], { env }),
      runLeasehold(['status', lock, '-ojson'], { env }),
      runLeasehold(['status'], { env }),
    ]);
    expect(one.stdout).toMatch(
      /^KEY +STATE.*\n"order\/17" +held +a .*\n"x\\u001b\[2J.* held +a .*\n$/m,
    );
    expect(list.stdout).toMatch(new RegExp(`^${lock} .*\\n${lock}\\["order/17"\\] +held +a `, 'm'));
    expect(JSON.parse(json.stdout).keys).toMatchObject([
      { key: 'order/17', state: 'held', holders: [{ identity: 'a' }] },
      { key: AWKWARD[1] },
    ]);
    for (const { stdout } of [one, json, list]) expect(stdout).not.toMatch(/[^\P{Cc}\n]|\u202e/u);
  });

  test('is followed by status --watch', async () => {
    const { lock } = await setUp(store, 'watch');
    const one = startLeasehold(['status', lock, '-w', '-ojson'], { env });
    const list = startLeasehold(['status', '-w'], { env });
    const shows = (state: string, keys: number) =>
      list.until(`shown ${state}`, () => {
        const row = list.lines.findLast((line) => line.startsWith(`${lock}["k"]`));
        const last = one.lines.at(-1);
        return row?.split(/ +/)[1] === state && last && JSON.parse(last).keys.length === keys;
      });
    await list.until('listed', () => one.lines.length > 0 && list.lines.length > 0);
    const { body } = await acquire(a, lock, 'k');
    await shows('held', 1);
    await a.api.delete(`/v1/holds/${body.id}`);
    await shows('free', 0);
    await Promise.all([one.kill(), list.kill()]);
  });
});

describe.each(KINDS)('on %s', (kind) => {
  test('a page looks at a bounded number of idle records, and no key is missed', async () => {
    const { lock } = await setUp(kind, 'idle');
    await cycle(a, lock, 'idle', { kept: 'yes' });
    if (kind === 'redis') {
      const name = await servers.redis.command('KEYS', `leasehold:{*/${lock}/*}:*`);
      const copy = `for i = 1, 25000 do
        redis.call('COPY', ARGV[1], string.sub(ARGV[1], 1, -41) .. redis.sha1hex(i)) end`;
      await servers.redis.command('EVAL', copy, '0', name);
    } else {
      await servers.postgres.query(`INSERT INTO leasehold_keys (space, key, uid, document)
        SELECT space, md5(i::text) || md5(i::text), uid, document
        FROM leasehold_keys, generate_series(1, 25000) i WHERE space LIKE '%/${lock}/%'`);
    }
    const keys = ['p', 'q', 'r', 's'];
    for (const key of keys) await acquire(a, lock, key);
    const all = await pages(b, lock);
    // A page takes 10,000 records if the server leaves the idle ones out, and else half as many.
    expect(all.length).toSatisfy((count: number) => count === 3 || count === 4);
    expect(
      all
        .flat()
        .map(({ key }) => key)
        .toSorted(),
    ).toEqual(keys);
  });

  test('an outage is a 503 or a stale stream, and never an empty list', async () => {
    const server = await START[kind]();
    const sidecar = await startSidecar({ in: ns, args: [`--store=own=${server.url}`] });
    const lock = `${kind}-outage`;
    await ns.declareLock(lock, { keys: { store: 'own' }, leaseDurationSeconds: 2 });
    await cycle(sidecar, lock, 'k');
    const stream = await sidecar.api.stream(`/v1/locks/${lock}/keys/events`);
    await stream.next('synced');
    await server.restart(async () => {
      expect((await stream.next('stale')).detail).toContain('"own"');
      expect((await sidecar.api.get(`/v1/locks/${lock}/keys`)).status).toBe(503);
    });
    await stream.next('synced');
    await acquire(sidecar, lock, 'later', { waitSeconds: 30 });
    await stream.next(({ key }) => key === 'later');

    const [one, list] = await Promise.all([
      runLeasehold(['status', lock], { env }),
      runLeasehold(['status'], { env }),
    ]);
    expect([one.code, one.stdout]).toEqual([
      0,
      expect.stringMatching(/can't be listed.*--store own=/),
    ]);
    expect([list.code, list.stderr]).toEqual([
      0,
      expect.stringContaining(`${lock} can't be listed`),
    ]);
  });
});

test('a Redis user without +scan is told so, and keeps its keys', async () => {
  const server = await START.redis();
  await server.command('ACL', 'SETUSER', 'default', '-scan');
  const sidecar = await startSidecar({ in: ns, args: [`--store=own=${server.url}`] });
  await ns.declareLock('no-scan', { keys: { store: 'own' } });
  const { body: hold } = await acquire(sidecar, 'no-scan', 'k');
  const { status, body } = await sidecar.api.get('/v1/locks/no-scan/keys');
  expect([status, body.detail]).toEqual([503, expect.stringContaining('+scan')]);
  expect((await sidecar.api.delete(`/v1/holds/${hold.id}`)).status).toBe(204);
});

test.for(['keys', 'keys/events'])('/%s of a lock without keys says so', async (route) => {
  const { status, body } = await a.api.get(`/v1/locks/plain/${route}`);
  expect([status, body.detail]).toEqual([400, expect.stringContaining('has no keys')]);
});

test('a reader that is behind gets every key, and then synced', async () => {
  const keys = Array.from({ length: 600 }, (_, index) => `${index}`.padEnd(500, '.'));
  for (const key of keys) await acquire(alone, 'large', key, { value: 'v'.repeat(250) });
  const stream = await alone.api.stream('/v1/locks/large/keys/events');
  await stream.next('synced');
  expect(stream.names).toEqual([...keys.map(() => 'key'), 'synced']);
});
