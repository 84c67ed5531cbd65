import { sleep } from '../test/support/index.ts';
import { Client } from './client.ts';
import type { Series } from './report.ts';
import { type Pod, type Rig, apiCalls, rawWriter, startApp, startPod, stopAll } from './rig.ts';
import { elapsedMs, interleave, median, rate, times } from './samples.ts';

/** Between samples, so that the watch events of one don't slow the next. */
const SETTLE_MS = 12;

const ms = (name: string, samples: number[]): Series => ({ name, unit: 'ms', samples });

/** etcd's own lock, over its HTTP gateway. Resolves to the time that taking it took. */
async function etcdLocker(rig: Rig, name: string): Promise<() => Promise<number>> {
  const etcd = new Client(rig.cluster.plane.etcdUrl);
  const lease = await etcd.call<{ ID: string }>('POST', '/v3/lease/grant', { TTL: 600 });
  return async () => {
    const startedAt = performance.now();
    const { key } = await etcd.call<{ key: string }>('POST', '/v3/lock/lock', {
      name: btoa(name),
      lease: lease.ID,
    });
    const tookMs = performance.now() - startedAt;
    await etcd.call('POST', '/v3/lock/unlock', { key });
    return tookMs;
  };
}

const settled = (measure: () => Promise<number>) => async (): Promise<number> => {
  await sleep(SETTLE_MS);
  return measure();
};

async function acquireMs({ client }: Pod): Promise<number> {
  const startedAt = performance.now();
  const { id } = await client.acquire('solo');
  const tookMs = performance.now() - startedAt;
  await client.call('DELETE', `/v1/holds/${id}`);
  return tookMs;
}

export async function latency(rig: Rig): Promise<void> {
  const { report, size } = rig;
  const ns = await rig.cluster.namespace();
  const [a, b] = await Promise.all([startPod({ in: ns }), startPod({ in: ns })]);
  const raw = settled(await rawWriter(rig, ns));
  const rounds = size({ warmUp: 150, kept: 400 }, { warmUp: 1, kept: 3 });

  const etcd = settled(await etcdLocker(rig, 'solo'));
  const solo = await interleave(rounds, { raw, acquire: settled(() => acquireMs(a)), etcd });
  const acquired = ms('Uncontended acquire', solo.acquire);
  report.compare(acquired, ms('a raw Lease write', solo.raw), { atMost: 1.5 });
  report.compare(acquired, ms("etcd's lock", solo.etcd));

  const { calls } = await interleave(
    { warmUp: 0, kept: size(20, 2) },
    {
      calls: async () => {
        const before = await apiCalls(a);
        const { id } = await a.client.acquire('solo');
        const made = (await apiCalls(a)) - before;
        await a.client.call('DELETE', `/v1/holds/${id}`);
        return made;
      },
    },
  );
  const one = { name: 'the least possible', unit: 'calls', samples: [1] };
  report.compare({ name: 'API calls of an acquire', unit: 'calls', samples: calls }, one, {
    atMost: 1,
  });

  let [holder, waiter] = [a, b];
  let { id } = await holder.client.acquire('relay');
  const handOver = async (): Promise<number> => {
    const next = await waiter.client.ask('/v1/locks/relay/hold');
    await sleep(SETTLE_MS);
    const startedAt = performance.now();
    const [grant] = await Promise.all([
      next.granted,
      holder.client.call('DELETE', `/v1/holds/${id}`),
    ]);
    [holder, waiter, id] = [waiter, holder, grant.id];
    return grant.at - startedAt;
  };
  const passed = await interleave(rounds, { raw, handOver });
  report.compare(
    ms('Release to the next grant', passed.handOver),
    ms('a raw Lease write', passed.raw),
    { atMost: 1.8 },
  );
  await stopAll([a, b]);
}

/** Sets an acquire beside what any sidecar adds to a raw write before it has a single lock rule. */
export async function relay(rig: Rig): Promise<void> {
  const { cluster, report, size } = rig;
  const ns = await cluster.namespace();
  const env = { ACCESS: JSON.stringify(cluster.access) };
  const [pod, plain, watched, routed] = await Promise.all([
    startPod({ in: ns }),
    startApp('relay-app.ts', [ns.path('leases'), 'plain'], env),
    startApp('relay-app.ts', [ns.path('leases'), 'watched', 'watch'], env),
    startApp('relay-app.ts', [ns.path('leases'), 'routed', 'watch', 'express'], env),
  ]);
  const through = ({ client }: typeof plain): (() => Promise<number>) =>
    settled(() => elapsedMs(() => client.call('POST', '/')));
  const samples = await interleave(size({ warmUp: 150, kept: 400 }, { warmUp: 1, kept: 3 }), {
    raw: settled(await rawWriter(rig, ns)),
    plain: through(plain),
    watched: through(watched),
    routed: settled(() => elapsedMs(() => routed.client.acquire('solo'))),
    acquire: settled(() => acquireMs(pod)),
  });
  const [raw, bare] = [ms('a raw Lease write', samples.raw), ms('a bare relay', samples.plain)];
  const withWatch = ms('a relay that watches its Lease', samples.watched);
  const acquired = ms('Uncontended acquire', samples.acquire);
  report.compare(bare, raw);
  report.compare(acquired, bare, { atMost: 1.1 });
  report.compare(acquired, withWatch);
  report.compare(ms('That relay behind Express', samples.routed), bare);
  await stopAll([pod, plain, watched, routed]);
}

export async function contention(rig: Rig): Promise<void> {
  const { report, size } = rig;
  const ns = await rig.cluster.namespace();
  const pods = await Promise.all(times(size(8, 2), () => startPod({ in: ns })));
  const write = await rawWriter(rig, ns);
  const lockers = await Promise.all(times(pods.length, () => etcdLocker(rig, 'busy')));
  // A round opens with everyone joining at once, which must not outweigh the loop that follows.
  const roundMs = size(4000, 1500);
  const perGrantMs = async (workers: (() => Promise<unknown>)[]): Promise<number> =>
    1000 / (await rate(roundMs, workers));
  const contender = (pod: Pod) => (): Promise<void> =>
    pod.client.cycle('busy', { waitSeconds: 60 });

  const samples = await interleave(size({ warmUp: 2, kept: 12 }, { warmUp: 0, kept: 1 }), {
    raw: async () => median((await interleave({ warmUp: 0, kept: 40 }, { write })).write),
    few: () => perGrantMs(pods.map(contender)),
    many: () => perGrantMs(pods.flatMap((pod) => times(4, () => contender(pod)))),
    etcd: () => perGrantMs(lockers),
  });
  const few = ms(`Time per grant, ${pods.length} contenders`, samples.few);
  report.compare(few, ms('a raw Lease write', samples.raw), { atMost: 4 });
  report.compare(few, ms("etcd's lock", samples.etcd));
  report.compare(ms(`Time per grant, ${4 * pods.length} contenders`, samples.many), few, {
    atMost: 2,
  });
  await stopAll(pods);
}
