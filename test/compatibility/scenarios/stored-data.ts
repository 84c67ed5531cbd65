import { expect } from 'vitest';
import type { Scenario } from '../fleet.ts';
import type { Place } from '../places.ts';

/** A lock that nobody holds between the steps, so each sidecar has to find it in the store. */
export function storedData({ name, title, spec, key }: Place): Scenario {
  const lock = `stored-${name}`;
  let data: Record<string, string> = {};
  let lastToken = 0n;

  return {
    title: `${title} keeps its data and its token while nobody holds it`,
    prepare: ({ ns }) => ns.declareLock(lock, spec),
    async afterStep({ pods }) {
      for (const pod of pods) {
        await pod.client.withLock(lock, { key, waitSeconds: 60 }, async (hold) => {
          expect(hold.data, `the data that ${pod.name} got`).toEqual(data);
          expect(BigInt(hold.token), `the token of ${pod.name}`).toBeGreaterThan(lastToken);
          lastToken = BigInt(hold.token);
          const change = { [pod.name]: `"${hold.token}"\n\\ é 🔒`, empty: '' };
          data = { ...data, ...change };
          await hold.setData(change);
        });
      }
    },
  };
}
