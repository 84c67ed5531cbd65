import { expect, test } from 'vitest';
import { eventually, startCluster, startOperator, startSidecar } from '../../support/index.ts';
import { LEASE_RIGHTS, expectExclusion, holding, waiting } from '../faults/apps.ts';
import { LEASE_MS, TOLERANT, expectUnbrokenFor, witnessedBy } from './fixtures.ts';

const SHORT_TOLERANCE_MS = 10_000;

test('a hold outlasts an API server that is killed and flaps, but not its own tolerance', async () => {
  const cluster = await startCluster();
  const { apiServer, etcd } = cluster.plane;
  const ns = await cluster.namespace();
  // Not the administrator: a server that has just started refuses ordinary users for a moment.
  const { kubeconfig } = await ns.serviceAccount([LEASE_RIGHTS]);
  await startOperator({ in: ns });
  await ns.declareLock('long', TOLERANT);
  await ns.declareLock('short', { ...TOLERANT, outageToleranceSeconds: SHORT_TOLERANCE_MS / 1000 });
  const start = () => startSidecar({ in: ns, kubeconfig });
  const [leader, ...followers] = await Promise.all([start(), start(), start()]);
  const contest = async (lock: string) => {
    const holder = await holding(leader, lock);
    const waiters = [await waiting(followers[0], lock), await waiting(followers[1], lock)];
    await witnessedBy(leader, lock, followers);
    return { holder, waiters };
  };
  const [long, short] = await Promise.all([contest('long'), contest('short')]);

  await apiServer.stop();
  await expectUnbrokenFor(SHORT_TOLERANCE_MS, short.holder);
  expect(await short.holder.next('lost')).toMatchObject({ reason: 'expired' });
  for (const { names } of short.waiters) expect(names).not.toContain('granted');

  await apiServer.start();
  await apiServer.restart();
  for (const { child } of [etcd, apiServer]) {
    child.signal('SIGSTOP');
    await expectUnbrokenFor(LEASE_MS / 2, long.holder);
    child.signal('SIGCONT');
  }

  const granted = (waiters: typeof long.waiters) =>
    eventually(() => waiters.some(({ names }) => names.includes('granted')), { timeoutMs: 90_000 });
  await granted(short.waiters);
  expectExclusion(short.holder, ...short.waiters);
  await expectUnbrokenFor(LEASE_MS, long.holder);
  for (const { names } of long.waiters) expect(names).not.toContain('granted');

  // The witnesses still do their other job.
  await leader.kill();
  await granted(long.waiters);
  expectExclusion(long.holder, ...long.waiters);
}, 300_000);
