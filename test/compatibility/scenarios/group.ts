import { once } from 'node:events';
import { expect } from 'vitest';
import { eventually } from '../../support/index.ts';
import { type GroupApp, balanced, expectOneOwnerEach, joinGroup } from '../../support/members.ts';
import { today } from '../builds.ts';
import type { Pod, Scenario } from '../fleet.ts';

const GROUP = 'workers';
const SHARDS = 12;

/**
 * The pods of today share a group, while released ones take it for a shared lock: they write its
 * record, and wait in its queue.
 */
export function group(): Scenario {
  const apps = new Map<Pod, GroupApp>();
  const declared = Promise.withResolvers<void>();

  return {
    title: 'a group keeps one owner for each shard, beside released sidecars that use its lock',
    async app(pod) {
      if (pod.build !== today) return;
      await declared.promise;
      const app = await joinGroup(pod.sidecar, GROUP);
      apps.set(pod, app);
      if (!pod.stopping.aborted) await once(pod.stopping, 'abort');
      await app.leave();
    },
    async afterStep({ ns, pods, operator }) {
      if (operator.build === today) {
        await ns.declareLock(GROUP, { shards: SHARDS });
        declared.resolve();
      }
      const current = pods.filter(({ build }) => build === today);
      if (current.length === 0) return;
      await eventually(() => current.every((pod) => apps.has(pod)));
      const members = current.map((pod) => apps.get(pod)!);
      // The released CRD has no `shards`, so after a rollback the group is only a list of members.
      const count = operator.build === today ? SHARDS : 0;
      await balanced(members, count);
      const before = members.map(({ standing }) => [...standing.keys()]);

      for (const { client, sidecar } of pods.filter(({ build }) => build !== today)) {
        await client.withLock(GROUP, { mode: 'shared', waitSeconds: 60 }, async () => {});
        const waiter = await sidecar.api.stream(`/v1/locks/${GROUP}/hold`);
        await waiter.next('waiting');
        const passing = await joinGroup(current[0]!.sidecar, GROUP);
        passing.stubborn = true;
        await passing.next('joined');
        await balanced([...members, passing], count);
        await passing.leave();
        await balanced(members, count);
        expect(waiter.names).toEqual(['waiting']);
        waiter.close();
        apps.set({ ...current[0]! }, passing);
      }
      expect(members.map(({ standing }) => standing.size).toSorted()).toEqual(
        before.map(({ length }) => length).toSorted(),
      );
    },
    verify() {
      expectOneOwnerEach([...apps.values()]);
      expect([...apps.values()].flatMap(({ names }) => names)).not.toContain('lost');
    },
  };
}
