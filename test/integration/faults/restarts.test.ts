import { expect, test } from 'vitest';
import { eventually, startCluster, startOperator, startSidecar } from '../../support/index.ts';
import { LEASE_RIGHTS, expectExclusion, openApp, sleepUntil } from './apps.ts';

const LEASE_MS = 6000;
const RECOVERY = { timeoutMs: 90_000, intervalMs: 250 };

test('after each of three long outages there is one leader, with no restart of ours', async () => {
  const cluster = await startCluster();
  const { apiServer, etcd } = cluster.plane;
  const ns = await cluster.namespace();
  // Not the administrator: a server that has just started refuses ordinary users for a moment.
  const { kubeconfig } = await ns.serviceAccount([LEASE_RIGHTS]);
  const duration = `--lease-duration=${LEASE_MS}ms`;
  const start = (...args: string[]) =>
    startSidecar({ in: ns, kubeconfig, args: [duration, ...args] });
  const [operator, ...sidecars] = await Promise.all([
    startOperator({ in: ns, args: [duration] }),
    start(),
    start(),
  ]);
  const apps = await Promise.all(sidecars.map((s) => openApp(s, '/v1/elections/web/campaign')));

  const views = () =>
    Promise.all(sidecars.map(async ({ api }) => (await api.get('/v1/elections/web')).body));
  const agreedToken = () =>
    eventually(async () => {
      const all = await views();
      const leaders = all.filter(({ isLeader }) => isLeader);
      expect(leaders).toHaveLength(1);
      for (const view of all) {
        expect(view).toMatchObject({ leader: leaders[0].leader, stale: false });
        expect(view.candidates).toHaveLength(sidecars.length);
      }
      return BigInt(leaders[0].token);
    }, RECOVERY);

  let token = await agreedToken();
  const outage = async (begin: () => unknown, end: () => unknown) => {
    await begin();
    await sleepUntil(performance.now() + LEASE_MS);
    for (const view of await views()) {
      expect(view).toMatchObject({ isLeader: false, leader: null, stale: true });
    }
    await end();
    const before = token;
    token = await agreedToken();
    expect(token).toBeGreaterThan(before);
  };

  await outage(
    async () => {
      await apiServer.stop();
      // This one starts with no cluster to be reached, and joins when there is one.
      sidecars.push(await start('--election=web'));
    },
    () => apiServer.start(),
  );
  await outage(
    () => etcd.stop(),
    () => etcd.start(),
  );
  await outage(
    () => apiServer.child.signal('SIGSTOP'),
    () => apiServer.child.signal('SIGCONT'),
  );

  await ns.declareLock('afterwards');
  for (const { running } of [operator, ...sidecars]) expect(running).toBe(true);
  for (const app of apps) expect(app.isOpen).toBe(true);
  // With the third gone, one of the two whose windows are on record leads again.
  await sidecars.pop()!.stop();
  await agreedToken();
  await eventually(() => apps.flatMap((app) => app.tenures()).length > 1);
  expectExclusion(...apps);
}, 300_000);
