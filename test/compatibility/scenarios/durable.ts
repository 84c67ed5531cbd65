import { expect } from 'vitest';
import { parseHistory } from '../../../src/lock/history.ts';
import { today } from '../builds.ts';
import type { Pod, Scenario } from '../fleet.ts';

const post = ({ sidecar }: Pod, path: string, body = {}) =>
  sidecar.api.post(`/v1/locks/${path}`, body);

/** The hold is taken through the first sidecar of today, and is still there after the rollback. */
export function durableHold(): Scenario {
  const terms = { durable: true, owner: 'freeze' };
  let token: string | undefined;

  return {
    title: 'a durable hold keeps its permit and its token, whoever writes around it',
    prepare: ({ ns }) => ns.declareLock('durable', { permits: 2 }),
    async afterStep({ pods }) {
      for (const pod of pods.filter(({ build }) => build === today)) {
        const { body } = await post(pod, 'durable/acquire', terms);
        token ??= body.token;
        expect(body, `through ${pod.name}`).toMatchObject({ token, durable: true });
      }
      for (const pod of token ? pods : []) {
        await pod.client.withLock('durable', { waitSeconds: 60 }, async () => {
          const { body } = await post(pod, 'durable/acquire');
          expect(body.holders, `a third at ${pod.name}`).toMatchObject([{ token }, {}]);
        });
      }
    },
    verify: () => expect(token).toBeDefined(),
  };
}

export function minimumHold(): Scenario {
  let started = false;

  return {
    title: 'released sidecars respect a minimum hold, and keep the history',
    prepare: ({ ns }) => ns.declareLock('daily', {}),
    async afterStep({ pods }) {
      const first = pods.find(({ build }) => build === today);
      if (first && !started) {
        const { body } = await post(first, 'daily/acquire', { minHoldSeconds: 3600 });
        await first.sidecar.api.delete(`/v1/holds/${body.id}`);
        started = true;
      }
      for (const pod of started ? pods : []) {
        // A wait, unlike a try, writes the record.
        const { body } = await post(pod, 'daily/acquire', { waitSeconds: 0.3 });
        expect(body.code, `at ${pod.name}`).toBe('busy');
      }
    },
    async verify({ ns }) {
      const { annotations } = (await ns.get('leases', 'daily')).metadata;
      expect(parseHistory(annotations['leasehold.dev/history'])).toMatchObject([
        { ending: 'released' },
      ]);
    },
  };
}
