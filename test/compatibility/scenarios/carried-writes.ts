import { expect } from 'vitest';
import { eventually } from '../../support/index.ts';
import { today } from '../builds.ts';
import type { Scenario } from '../fleet.ts';

const LOCK = 'carried';
const ANNOTATION = 'leasehold.dev/carried-far';

/**
 * The test plays a far sidecar that holds a permit, and leaves its release for others to carry. A
 * released sidecar must write around that annotation, and one of today must apply it.
 */
export function carriedWrites(): Scenario {
  let step = 0;
  let data: Record<string, string> = {};

  return {
    title: 'a carried change is kept by released sidecars, and applied by those of today',
    prepare: ({ ns }) => ns.declareLock(LOCK, { permits: 2 }),
    async afterStep({ ns, pods }) {
      const annotations = async () => (await ns.get('leases', LOCK)).metadata.annotations;
      const state = async () => JSON.parse((await annotations())['leasehold.dev/state']);
      const holderIds = async () => (await state()).holders.map(({ id }: { id: string }) => id);
      const cycle = ({ client, name }: (typeof pods)[number]) =>
        client.withLock(LOCK, { waitSeconds: 60 }, async (hold) => {
          expect(hold.data, `the data that ${name} got`).toEqual(data);
          data = { ...data, [name]: `é ${step}` };
          await hold.setData(data);
          return (await state()).holders.find(({ token }: any) => token === hold.token);
        });

      const id = `far-${++step}`;
      const far = { ...(await cycle(pods[0]!)), id, incarnation: 'far', durationMs: 600_000 };
      const changes = JSON.stringify({
        releases: [{ id, abandoned: false }],
        renewals: [],
        joins: [],
      });
      await eventually(async () => {
        const { resourceVersion, annotations: now } = (await ns.get('leases', LOCK)).metadata;
        const withFar = JSON.stringify({
          ...JSON.parse(now['leasehold.dev/state']),
          holders: [far],
        });
        const changed = { 'leasehold.dev/state': withFar, [ANNOTATION]: changes };
        await ns.patch('leases', LOCK, { metadata: { resourceVersion, annotations: changed } });
      });

      for (const pod of pods.filter(({ build }) => build !== today)) {
        await cycle(pod);
        // The other sidecars and the operator of today may apply it at any time, but never drop it.
        const { [ANNOTATION]: kept, 'leasehold.dev/state': text } = await annotations();
        expect(kept, `after ${pod.name}`).toBe(text.includes(`"${id}"`) ? changes : undefined);
      }
      for (const pod of pods.filter(({ build }) => build === today)) {
        await cycle(pod);
        expect(await holderIds(), `after ${pod.name}`).not.toContain(id);
        expect(await annotations()).not.toHaveProperty([ANNOTATION]);
      }
    },
  };
}
