import { createHash } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Namespace,
  type Sidecar,
  eventually,
  freshNamespace,
  startOperator,
  startSidecar,
} from '../support/index.ts';

let ns: Namespace;
let a: Sidecar;
let b: Sidecar;

beforeAll(async () => {
  ns = await freshNamespace();
  [a, b] = await Promise.all([
    startSidecar({ in: ns }),
    startSidecar({ in: ns }),
    startOperator({ in: ns, args: ['--collect-after=1s'] }),
  ]);
});

const acquire = (sidecar: Sidecar, lock: string, key?: string) =>
  sidecar.api.acquire(`/v1/locks/${lock}`, { key });
const leaseOf = (lock: string, key: string) =>
  ns.get('leases', `${lock}.${createHash('sha256').update(key).digest('hex')}`);

describe.concurrent('keys on Leases', () => {
  test('any text is a key of its own, and a request with none is refused', async () => {
    await ns.declareLock('orders', { keys: {} });
    for (const key of [undefined, '']) {
      expect((await acquire(a, 'orders', key)).body).toMatchObject({ status: 400, field: 'key' });
    }
    for (const key of ['a', 'A', ' ', '../x?y=z&a#b+c', 'é', 'e\u0301', '\0\n', '🔒'.repeat(128)]) {
      expect((await acquire(a, 'orders', key)).body).toMatchObject({ lock: 'orders', key });
      expect((await acquire(b, 'orders', key)).body.code).toBe('busy');
      expect((await leaseOf('orders', key)).spec.holderIdentity).toBe(a.identity);
      const { body } = await b.api.get(`/v1/locks/orders?key=${encodeURIComponent(key)}`);
      expect(body).toMatchObject({ key, declared: true, holders: [{ identity: a.identity }] });
    }
  });

  test('a new key takes one write, and others are shown its token or none', async () => {
    await ns.declareLock('fresh', { keys: {}, leaseDurationSeconds: 600 });
    const shown = async (key: string) =>
      (await b.api.get(`/v1/locks/fresh?key=${key}`)).body.holders[0].token;
    const { token } = (await acquire(a, 'fresh', 'k')).body;
    const { metadata } = await leaseOf('fresh', 'k');
    expect(BigInt(metadata.resourceVersion)).toBe(BigInt(token) + 1n);
    expect(await shown('k')).toBe(token);
    expect((await b.api.get('/v1/locks/fresh/keys')).body.keys[0].holders[0].token).toBe(token);
    await (await b.api.stream('/v1/locks/fresh/hold', { key: 'k' })).next('waiting');
    expect((await leaseOf('fresh', 'k')).metadata.annotations['leasehold.dev/state']).toContain(
      `"token":"${token}"`,
    );

    const edited = await a.api.stream('/v1/locks/fresh/hold', { key: 'edited' });
    const granted = await edited.next('granted');
    const annotations = { 'leasehold.dev/revoke': granted.token };
    await ns.patch('leases', (await leaseOf('fresh', 'edited')).metadata.name, {
      metadata: { annotations },
    });
    expect([undefined, granted.token]).toContain(await shown('edited'));
    expect(await edited.next('yield')).toMatchObject({ reason: 'revoked' });
    await eventually(async () => (await shown('edited')) === granted.token);
  });

  test('a lock without keys refuses one', async () => {
    await ns.declareLock('unkeyed');
    for (const lock of ['unkeyed', 'undeclared']) {
      expect((await acquire(a, lock, 'k')).body).toMatchObject({ status: 400, field: 'key' });
      expect((await a.api.get(`/v1/locks/${lock}?key=k`)).body).toMatchObject({
        status: 400,
        field: 'key',
      });
    }
  });

  test('an idle key is collected, and its next token is higher', async () => {
    await ns.declareLock('collected', { keys: {} });
    const before = (await acquire(a, 'collected', 'k')).body;
    await a.api.delete(`/v1/holds/${before.id}`);
    await eventually(async () => expect(await leaseOf('collected', 'k')).toBeUndefined());
    const after = (await acquire(b, 'collected', 'k')).body;
    expect(BigInt(after.token)).toBeGreaterThan(BigInt(before.token));
  });

  test("deleting the lock ends its keys' holds before it goes, and deletes their data", async () => {
    const spec = { keys: {}, leaseDurationSeconds: 8 };
    await ns.declareLock('doomed', spec);
    const stream = await a.api.stream('/v1/locks/doomed/hold', { key: 'k' });
    const { id } = await stream.next('granted');
    await a.api.patch(`/v1/holds/${id}/data`, { step: '1' });
    await stream.next('renewed');
    await ns.delete('distributedlocks', 'doomed');
    expect(await stream.next('yield')).toMatchObject({ reason: 'deleted' });
    expect((await acquire(a, 'doomed', 'other')).body.code).toBe('unavailable');
    await eventually(async () =>
      expect(await ns.get('distributedlocks', 'doomed')).toBeUndefined(),
    );
    expect(stream.events.at(-1)).toEqual({ event: 'lost', reason: 'deleted' });
    await ns.declareLock('doomed', spec);
    expect((await acquire(a, 'doomed', 'k')).body.data).toEqual({});
  });
});
