import { expect, test } from 'vitest';
import { systemClock } from '../../src/cli/system.ts';
import { pageOfKeys } from '../../src/engine/keys/listing.ts';
import { KeyMirror } from '../../src/engine/keys/mirror.ts';
import type { Present } from '../../src/engine/store.ts';
import { DEFAULT_POLICY } from '../../src/lock/policy.ts';
import { LeaseDirectory } from '../../src/stores/lease/directory.ts';
import { MemoryStore } from '../../src/stores/memory.ts';
import { eventually } from '../support/eventually.ts';
import { scriptedServer } from './kube/api-server.ts';

const HELD = { holderIdentity: 'somebody', leaseDurationSeconds: 15 };

test("pages of keys on Leases go on after the API server's token has expired", async () => {
  const hashes = ['1', '2', '3'].map((digit) => digit.repeat(64));
  const leases = hashes.map((hash) => ({
    metadata: { name: `orders.${hash}`, resourceVersion: '5' },
    spec: HELD,
  }));
  let token = 'old';
  const server = await scriptedServer((response, { url }) => {
    const given = url.searchParams.get('continue');
    const metadata = { resourceVersion: '9', continue: given ? '' : token };
    if (given && given !== token) response.writeHead(410).end();
    else
      response.end(
        JSON.stringify({ metadata, items: given ? leases.slice(2) : leases.slice(0, 2) }),
      );
  });
  const directory = new LeaseDirectory(server.client(), 'shop');
  const source = { lock: 'orders', policy: DEFAULT_POLICY, directory };

  const first = await pageOfKeys(source, { cursor: undefined, limit: 2 });
  token = 'new';
  const second = await pageOfKeys(source, { cursor: first.continue, limit: 2 });
  expect([...first.keys, ...second.keys].map(({ keyHash }) => keyHash)).toEqual(hashes);
  expect(second.continue).toBeUndefined();
  const tokens = server.calls.map(({ url }) => url.searchParams.get('continue'));
  expect(tokens).toEqual([null, 'old', null, 'new']);
});

test('a mirror says when there are more keys than it may keep, and recovers', async () => {
  const store = new MemoryStore();
  const set = async (key: string, spec: object) => {
    const address = { name: 'orders', key };
    await store.create(address);
    await store.write(address, (await store.read(address)) as Present, { annotations: {}, spec });
  };
  const source = { lock: 'orders', policy: DEFAULT_POLICY, directory: store.directory };
  const mirror = new KeyMirror({
    clock: { ...systemClock, after: (ms, callback) => systemClock.after(ms / 100, callback) },
    locate: async () => source,
    maxKeys: 2,
    onChange: () => {},
  });
  mirror.start();
  for (const key of ['a', 'b']) await set(key, HELD);
  await eventually(() => mirror.keys.size === 2 && !mirror.trouble);

  for (const key of ['c', 'd', 'e']) await set(key, HELD);
  await eventually(() => mirror.trouble?.code === 'too-many');
  expect(mirror.keys.size).toBeLessThanOrEqual(3);

  for (const key of ['a', 'b', 'c', 'd']) await set(key, {});
  await eventually(() => mirror.keys.size === 1 && !mirror.trouble);
  mirror.close();
});
