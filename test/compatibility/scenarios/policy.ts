import { expect } from 'vitest';
import { eventually } from '../../support/index.ts';
import type { Scenario } from '../fleet.ts';

const SPEC = {
  leaseDurationSeconds: 20,
  order: 'Priority',
  preemptionPolicy: 'PreemptLowerPriority',
  yieldGraceSeconds: 11,
  lockDelaySeconds: 1,
  maxHoldSeconds: 3600,
};

/** Each operator changes a lock that the one before it put in force, and deletes another. */
export function policy(): Scenario {
  let steps = 0;

  return {
    title: "each operator's policy binds each sidecar, and it can delete the other's locks",
    prepare: ({ ns }) => ns.declareLock('passing-0'),
    async afterStep({ ns, pods }) {
      const spec = { ...SPEC, permits: 1 + (++steps % 2) };
      await ns.declareLock('pool', spec);
      for (const { client } of pods)
        expect((await client.state('pool')).policy).toMatchObject(spec);
      const holds = [];
      for (const { client } of pods.slice(0, spec.permits)) {
        holds.push(await client.acquire('pool', { waitSeconds: 60 }));
      }
      expect(await pods.at(-1)!.client.tryAcquire('pool')).toBeUndefined();
      for (const hold of holds) await hold.release();

      const earlier = `passing-${steps - 1}`;
      await ns.delete('distributedlocks', earlier);
      await eventually(async () => !(await ns.get('distributedlocks', earlier)));
      await ns.declareLock(`passing-${steps}`);
    },
  };
}
