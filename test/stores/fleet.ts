import { expect, test } from 'vitest';
import { acquire, cycle } from '../integration/stores/servers.ts';
import {
  type Sidecar,
  eventually,
  freshNamespace,
  runLeasehold,
  sleep,
  startOperator,
  startSidecar,
} from '../support/index.ts';
import { startUi } from '../support/console.ts';
import { modeSuite } from '../support/mode-suite.ts';

const PATIENT = { timeoutMs: 90_000 };

/** A sidecar for each of three URLs of one store, which is named "fast", and their operator. */
export async function startFleet(urls: [string, string, string]) {
  const ns = await freshNamespace();
  const start = (url = urls[0]) => startSidecar({ in: ns, args: [`--store=fast=${url}`] });
  const [a, b, c] = await Promise.all([
    start(),
    start(urls[1]),
    start(urls[2]),
    startOperator({ in: ns }),
  ]);
  return {
    ns,
    a,
    b,
    c,
    sidecars: [a, b, c],
    start,
    startUi: () => startUi(ns.kubeconfig, `--store=fast=${urls[0]}`),
    declare: async (name: string, leaseDurationSeconds = 5) => {
      await ns.declareLock(name, { keys: { store: 'fast' }, leaseDurationSeconds });
      return name;
    },
    pinOf: async (lock: string) =>
      (await ns.get('leases', lock)).metadata.annotations['leasehold.dev/store'],
    run: async (args: string[], url = urls[0]) => {
      const env = { KUBECONFIG: ns.kubeconfig, LEASEHOLD_STORE: `fast=${url}` };
      const { stdout, stderr } = await runLeasehold([...args, `--namespace=${ns.name}`], { env });
      return (stdout + stderr).replaceAll(/\s+/g, ' ');
    },
  };
}

export type Fleet = Awaited<ReturnType<typeof startFleet>>;

/** A hold on a key, when it was granted, and when the last window that its app was given ends. */
export async function hold(sidecar: Sidecar, lock: string, key = 'k') {
  const askedAt = performance.now();
  const stream = await sidecar.api.stream(`/v1/locks/${lock}/hold`, { key });
  const granted = await stream.next('granted').catch((error: unknown) => {
    stream.close();
    throw error;
  });
  return {
    stream,
    token: BigInt(granted.token),
    data: granted.data,
    grantedAt: stream.receivedAt(granted),
    validUntil: () => askedAt + Math.max(...stream.events.map((e) => e.validUntilMs ?? 0)),
  };
}

type Hold = Awaited<ReturnType<typeof hold>>;

/** `sidecar` gets the key "k" only once `old` can't rely on it, and with a higher token. */
export async function expectSuccession(old: Hold, sidecar: Sidecar, lock: string) {
  const next = await eventually(() => hold(sidecar, lock), PATIENT);
  await eventually(() => old.stream.names.includes('lost'));
  expect(next.grantedAt).toBeGreaterThan(old.validUntil());
  expect(next.token).toBeGreaterThan(old.token);
  return next;
}

/**
 * The lost-update test. An app on each sidecar reads a list under one key's lock, waits, and writes
 * it back with its token added. Nothing checks tokens, so only the lock keeps an update from being lost.
 */
export async function withUpdates(
  sidecars: Sidecar[],
  lock: string,
  faults: (progress: (writers?: Sidecar[]) => Promise<unknown>) => Promise<void>,
) {
  let list: bigint[] = [];
  const acknowledged: { sidecar: Sidecar; token: bigint }[] = [];
  const stop = new AbortController();
  const work = async (sidecar: Sidecar) => {
    while (!stop.signal.aborted) {
      const held = await hold(sidecar, lock, 'list').catch(() => undefined);
      const read = list;
      await sleep(100);
      if (held && performance.now() < held.validUntil()) {
        list = [...read, held.token];
        acknowledged.push({ sidecar, token: held.token });
      }
      held?.stream.close();
    }
  };
  const progress = (writers = sidecars) => {
    const from = acknowledged.length;
    const count = (one: Sidecar) =>
      acknowledged.slice(from).filter(({ sidecar }) => sidecar === one);
    return eventually(() => writers.every((one) => count(one).length >= 3), PATIENT);
  };
  const working = Promise.all(sidecars.map(work));
  try {
    await progress();
    await faults(progress);
    await progress();
  } finally {
    stop.abort();
  }
  await working;
  expect(list).toEqual(acknowledged.map(({ token }) => token));
  expect(list.filter((token, index) => token <= (list[index - 1] ?? 0n))).toEqual([]);
}

/** What apps and the command line can do with keys, whatever the store. */
export function fleetSuite(product: RegExp, getFleet: () => Fleet) {
  modeSuite('modes', () => ({ ...getFleet(), store: 'fast' }));

  test('keys keep their data, and are listed by the sidecar and by status', async () => {
    const { a, b, declare, run } = getFleet();
    const lock = await declare('listed', 60);
    await cycle(a, lock, 'idle', { step: '7' });
    expect((await cycle(b, lock, 'idle')).data).toEqual({ step: '7' });
    const keys = Array.from({ length: 25 }, (_, index) => `order/${index}`);
    await Promise.all(
      keys.map((key) => acquire(a, lock, key, { waitSeconds: 30, ttlSeconds: 600 })),
    );
    const listed: string[] = [];
    let query = '';
    do {
      const { body } = await b.api.get(`/v1/locks/${lock}/keys?limit=4${query}`);
      listed.push(...body.keys.map(({ key }) => key));
      query = body.continue ? `&continue=${body.continue}` : '';
    } while (query);
    expect(listed.toSorted()).toEqual(keys.toSorted());
    expect(await run(['status', lock, '--key=order/7'])).toContain(a.identity);
  });

  test("the console lists a key, shows its holder's token, and revokes it", async () => {
    const { a, ns, declare, startUi } = getFleet();
    const lock = await declare('shown', 60);
    const [held, ui] = await Promise.all([hold(a, lock), startUi()]);
    const authorization = `Bearer ${ui.address.split('=')[1]}`;
    const headers = { authorization, 'content-type': 'application/json' };
    const call = (path: string, request?: RequestInit) =>
      fetch(new URL(path, ui.address), { headers, ...request });
    const view = async (query = '') =>
      (await call(`/api/view?namespace=${ns.name}&name=${lock}${query}`)).text();
    await eventually(async () => expect(await view()).toContain('"key":"k"'));
    expect(await view('&key=k')).toContain(`"token":"${held.token}"`);
    const body = JSON.stringify({ action: 'revoke', namespace: ns.name, name: lock, key: 'k' });
    expect((await call('/api/actions', { method: 'POST', body })).status).toBe(200);
    expect(await held.stream.next('yield')).toMatchObject({ reason: 'revoked' });
    held.stream.close();
    await ui.kill();
  });

  test('doctor names the store', async () => {
    expect(await getFleet().run(['doctor'])).toMatch(product);
  });
}
