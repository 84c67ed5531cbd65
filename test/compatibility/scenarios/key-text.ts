import { createHash } from 'node:crypto';
import { expect } from 'vitest';
import { today } from '../builds.ts';
import type { Scenario } from '../fleet.ts';
import type { Place } from '../places.ts';

/** At each step every pod takes a new key, and one that all of them use in turn. */
export function keyText({ name, title, spec }: Place): Scenario {
  const lock = `text-${name}`;
  const wait = { waitSeconds: 60 };
  let steps = 0;
  let sharedHasText = false;
  let withoutText = 0;

  return {
    title: `${title} is listed whoever holds it, and keeps its text through a released write`,
    prepare: ({ ns }) => ns.declareLock(lock, spec),
    async afterStep({ pods }) {
      const viewer = pods.find(({ build }) => build === today);
      for (const { client, build, name: identity } of pods) {
        const own = `ü/${++steps}`;
        const holds = [
          await client.acquire(lock, { key: own, ...wait }),
          await client.acquire(lock, { key: 'shared', ...wait }),
        ];
        // Data keeps the record from being collected between the steps.
        await holds[1]!.setData({ by: identity });
        sharedHasText ||= build === today;
        if (viewer) {
          const { body } = await viewer.sidecar.api.get(`/v1/locks/${lock}/keys`);
          for (const [key, hasText] of [
            [own, build === today],
            ['shared', sharedHasText],
          ] as const) {
            const keyHash = createHash('sha256').update(key).digest('hex');
            expect(body.keys.find((one: any) => one.keyHash === keyHash)).toMatchObject({
              key: hasText ? key : null,
              holders: [{ identity }],
            });
            if (!hasText) withoutText++;
          }
        }
        for (const hold of holds) await hold.release();
      }
    },
    verify: () => expect(withoutText).toBeGreaterThan(0),
  };
}
