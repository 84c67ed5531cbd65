import { expect, test } from 'vitest';
import type { Copy } from '../../src/engine/store.ts';
import { KubeClient } from '../../src/kube/client.ts';
import { findCluster } from '../../src/kube/discovery.ts';
import { DOUBT_MS } from '../../src/stores/lease/shared-watch.ts';
import { LeaseStore } from '../../src/stores/lease/store.ts';
import { SHARING } from '../../src/stores/lease/watches.ts';
import { startFaultProxy } from '../support/fault-proxy.ts';
import { eventually, freshNamespace } from '../support/index.ts';

const NAMES = Array.from({ length: SHARING.startsAbove + 4 }, (_, index) => `lock-${index}`);
const LAST = NAMES.at(-1)!;
const BY_NAME = /fieldSelector/;

async function watchAll(resourceNames?: string[]) {
  const ns = await freshNamespace();
  const proxy = await startFaultProxy(ns);
  const rule = { apiGroups: ['coordination.k8s.io'], resources: ['leases'], resourceNames };
  const { token } = await ns.serviceAccount([{ ...rule, verbs: ['list', 'watch'] }]);
  const kubeconfig = ns.cluster.writeKubeconfig(ns.name, { ...proxy.access, token });
  const store = new LeaseStore(new KubeClient(await findCluster({ kubeconfig, env: {} })), ns.name);
  const copies = new Map<string, Copy>();
  const watch = (name: string) => store.watch({ name }, (copy) => copies.set(name, copy));
  const watches = NAMES.map(watch);
  const sees = (name: string, kind: string) => eventually(() => copies.get(name)?.kind === kind);
  const hasWatches = (all: number, byName: number) =>
    eventually(() =>
      expect([proxy.openWatches(), proxy.openWatches(BY_NAME)]).toEqual([all, byName]),
    );
  await eventually(() => copies.size === NAMES.length);
  return { ns, proxy, watch, watches, sees, hasWatches };
}

test.concurrent('many Leases share a watch, labelled or not, and a few do not', async () => {
  const { ns, watch, watches, sees, hasWatches } = await watchAll();
  await hasWatches(1, 0);
  await ns.create('leases', { metadata: { name: 'earlier' } });
  await ns.create('leases', { metadata: { name: LAST } });
  await sees(LAST, 'present');
  watches.push(watch('earlier'));
  await sees('earlier', 'present');
  await ns.delete('leases', LAST);
  await sees(LAST, 'absent');
  for (const opened of watches.slice(1)) opened.close();
  await hasWatches(1, 1);
  watches[0]!.close();
  await hasWatches(0, 0);
});

test.concurrent('with rights on named Leases only, each gets a watch of its own', async () => {
  const { ns, watches, sees, hasWatches } = await watchAll(NAMES);
  await hasWatches(NAMES.length, NAMES.length);
  await ns.create('leases', { metadata: { name: LAST } });
  await sees(LAST, 'present');
  for (const opened of watches) opened.close();
});

test.concurrent('a silent shared watch is replaced when one lock reopens its watch', async () => {
  const { ns, proxy, watch, watches, sees, hasWatches } = await watchAll();
  await hasWatches(1, 0);
  proxy.freezeWatches();
  await ns.create('leases', { metadata: { name: LAST } });
  const before = proxy.calls.length;
  await eventually(() => {
    watches[0]!.close();
    watches[0] = watch(NAMES[0]!);
    return proxy.calls.length > before;
  });
  await sees(LAST, 'present');
  for (const opened of watches) opened.close();
});

test.concurrent(
  'a slow list is left to finish, however often locks reopen their watches',
  async () => {
    const { ns, proxy, watch, watches, sees, hasWatches } = await watchAll();
    await hasWatches(1, 0);
    const lists = proxy.inject('land-late', { only: 'read', matching: /limit=/ });
    proxy.expireWatches();
    await eventually(() => lists.hits.length > 0);
    await ns.create('leases', { metadata: { name: LAST } });
    await eventually(() => {
      watches[0]!.close();
      watches[0] = watch(NAMES[0]!);
      return performance.now() - lists.hits[0]!.at > 2 * DOUBT_MS.silence;
    });
    expect(lists.hits).toHaveLength(1);
    lists.lift();
    await sees(LAST, 'present');
    for (const opened of watches) opened.close();
  },
);
