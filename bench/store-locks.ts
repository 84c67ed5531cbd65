import { startEtcd, startZooKeeper } from '../test/support/ensembles.ts';
import { startOperator } from '../test/support/index.ts';
import { startRedis } from '../test/support/store-servers.ts';
import { type Cycle, etcdLock, zooKeeperRecipe } from './own-locks.ts';
import type { Report, Series } from './report.ts';
import { type Pod, type Rig, startPod, stopAll } from './rig.ts';
import { interleave, rate, times } from './samples.ts';
import { rawRedis } from './stores.ts';

const WIDTH = 16;
const CONTENDERS = 8;
const LONG_TURN_MS = 2000;

/** Each measure, its baseline, and the least ratio that it should reach in short turns. */
const COMPARISONS = [
  ['New keys on Redis', 'New keys on Leases', 8],
  ['New keys on Redis', 'New keys with SET NX'],
  ['New keys with no store', 'New keys on Leases'],
  ['New keys on etcd', 'New keys on Leases', 3],
  ['New keys on etcd', "New keys with etcd's lock"],
  ['New keys on ZooKeeper', 'New keys on Leases'],
  ['New keys on ZooKeeper', "New keys with ZooKeeper's recipe"],
  ['One key on etcd, 8 sidecars', "One key with etcd's lock", 1],
  ['One key on ZooKeeper, 8 sidecars', "One key with ZooKeeper's recipe", 1],
  ['One key on etcd, 8 apps of one sidecar', "One key with etcd's lock", 1],
  ['One key on ZooKeeper, 8 apps of one sidecar', "One key with ZooKeeper's recipe", 1],
] as const;

type Name = (typeof COMPARISONS)[number][0 | 1];

function compareAll(report: Report, rates: Record<Name, number[]>, long?: 'long'): void {
  const series = (name: Name): Series => ({
    name: long ? `${name}, in long turns` : name,
    unit: 'cycles a second',
    samples: rates[name],
  });
  for (const [name, baseline, atLeast] of COMPARISONS) {
    report.compare(series(name), series(baseline), atLeast && !long ? { atLeast } : undefined);
  }
}

/** Sets keys on Redis, etcd and ZooKeeper beside each store's own lock. */
export async function storeLocks({ cluster, report, size }: Rig): Promise<void> {
  const ns = await cluster.namespace();
  const members = { size: size(3, 1), fsync: true };
  const [redis, etcd, zookeeper, operator] = await Promise.all([
    startRedis(),
    startEtcd(members),
    startZooKeeper(members),
    startOperator({ in: ns }),
  ]);
  // Every client talks to the leader.
  const [etcdUrl, zookeeperUrl] = [
    etcd.urlFrom(await etcd.leader()),
    zookeeper.urlFrom(await zookeeper.leader()),
  ];
  const env = { LEASEHOLD_STORE: `redis=${redis.url} etcd=${etcdUrl} zookeeper=${zookeeperUrl}` };
  const pod = await startPod({ in: ns, env });
  const standalone = await startPod({});
  const others = await Promise.all(times(size(CONTENDERS - 1, 1), () => startPod({ in: ns, env })));
  for (const store of ['kubernetes', 'redis', 'etcd', 'zookeeper']) {
    await ns.declareLock(store, { keys: { store } });
  }
  // It would collect the Leases of one round during another's.
  await operator.stop();

  const through =
    (lock: string, { client }: Pod): Cycle =>
    (key) =>
      client.cycle(lock, { key, waitSeconds: 60 });
  const onePod = (lock: string): Cycle[] => times(WIDTH, () => through(lock, pod));
  const eachPod = (lock: string): Cycle[] => [pod, ...others].map((one) => through(lock, one));
  const etcdLocks = await Promise.all(times(WIDTH, () => etcdLock(etcdUrl)));
  const recipes = await Promise.all(times(WIDTH, () => zooKeeperRecipe(zookeeperUrl)));
  const setNx = await rawRedis(redis.url);
  for (const cycle of [...eachPod('etcd'), ...eachPod('zookeeper')]) await cycle('first');

  let keys = 0;
  const measuresFor = (turnMs: number): Record<Name, () => Promise<number>> => {
    const measure = (cycles: Cycle[], key: () => string) => (): Promise<number> =>
      rate(
        turnMs,
        cycles.map((cycle) => () => cycle(key())),
      );
    const distinct = (cycles: Cycle[]): (() => Promise<number>) =>
      measure(cycles, () => `order-${keys++}`);
    const contended = (cycles: Cycle[]): (() => Promise<number>) =>
      measure(cycles.slice(0, CONTENDERS), () => 'one');
    return {
      'New keys on Leases': distinct(onePod('kubernetes')),
      'New keys on Redis': distinct(onePod('redis')),
      'New keys with SET NX': distinct(times(WIDTH, () => () => setNx(keys++))),
      'New keys on etcd': distinct(onePod('etcd')),
      "New keys with etcd's lock": distinct(etcdLocks),
      'New keys on ZooKeeper': distinct(onePod('zookeeper')),
      "New keys with ZooKeeper's recipe": distinct(recipes),
      'One key on etcd, 8 sidecars': contended(eachPod('etcd')),
      'One key on etcd, 8 apps of one sidecar': contended(onePod('etcd')),
      "One key with etcd's lock": contended(etcdLocks),
      'One key on ZooKeeper, 8 sidecars': contended(eachPod('zookeeper')),
      'One key on ZooKeeper, 8 apps of one sidecar': contended(onePod('zookeeper')),
      "One key with ZooKeeper's recipe": contended(recipes),
      'New keys with no store': distinct(times(WIDTH, () => through('orders', standalone))),
    };
  };
  const short = measuresFor(size(500, 150));
  compareAll(report, await interleave(size({ warmUp: 2, kept: 5 }, { warmUp: 0, kept: 1 }), short));
  // In a short turn the sidecars are still cold, and much of it goes on everybody joining at once.
  if (size(true, false)) {
    const long = measuresFor(LONG_TURN_MS);
    compareAll(report, await interleave({ warmUp: 0, kept: 3 }, long), 'long');
  }
  await stopAll([pod, standalone, ...others]);
  await Promise.all([redis.stop(), etcd.stop(), zookeeper.stop()]);
}
