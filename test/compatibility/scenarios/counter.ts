import { expect } from 'vitest';
import type { Hold } from '../../../src/client/index.ts';
import { eventually, sleep } from '../../support/index.ts';
import { type Tenure, violationsAmong } from '../../support/tenures.ts';
import type { Pod, Scenario } from '../fleet.ts';
import type { Place } from '../places.ts';

/** Every pod keeps taking one lock, and adds one to a number in the lock's data. */
export function counter({ name, title, spec, key }: Place): Scenario {
  const lock = `counter-${name}`;
  /** In the order of their grants. */
  const turns: (Tenure & { pod: Pod; read: number })[] = [];

  async function increment(pod: Pod, hold: Hold) {
    const [from, read] = [performance.now(), Number(hold.data.count ?? 0)];
    const turn = { pod, read, token: hold.token, from, until: Infinity };
    turns.push(turn);
    // A second holder, if there were one, would read the same number in this time.
    await sleep(100);
    await hold.setData({ count: String(read + 1) });
    turn.until = performance.now();
  }

  function expectSoundTurns() {
    expect(violationsAmong(turns), 'overlaps, and tokens out of order').toEqual([]);
    const stale = turns.filter(({ read }, index) => read !== index);
    expect(
      stale.slice(0, 1).map(({ pod, read }) => `${pod.name} read ${read}`),
      'lost updates',
    ).toEqual([]);
  }

  return {
    title: `${title} loses no update, its holds never overlap, and its token rises`,
    prepare: ({ ns }) => ns.declareLock(lock, spec),
    async app(pod) {
      while (!pod.stopping.aborted) {
        await pod.client.withLock(lock, { key, waitSeconds: 60 }, (hold) => increment(pod, hold));
      }
    },
    async afterStep({ pods }) {
      const earlier = turns.length;
      const turnsOf = (pod: Pod) => turns.slice(earlier).filter((turn) => turn.pod === pod).length;
      await eventually(() => pods.every((pod) => turnsOf(pod) >= 2)).finally(expectSoundTurns);
    },
    async verify({ pods }) {
      expectSoundTurns();
      expect((await pods[0]!.client.state(lock, { key })).data).toEqual({
        count: String(turns.length),
      });
    },
  };
}
