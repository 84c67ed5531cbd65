import { expect, test } from 'vitest';
import { runChaos } from '../../chaos/chaos.ts';
import { freshNamespace } from '../../support/index.ts';
import { KINDS, START, startRelay } from './servers.ts';

test.concurrent.for(KINDS)(
  'on %s, under pauses, kills and partitions, no update is lost',
  { timeout: 150_000 },
  async (kind) => {
    const { url } = await START[kind]();
    const relay = await startRelay(url);
    const result = await runChaos({
      namespace: await freshNamespace(),
      durationMs: 5000,
      spec: { keys: { store: kind } },
      key: 'order/42',
      sidecarArgs: [`--store=${kind}=${relay.url}`],
      // Beside cutting one pod off from the cluster, it breaks everyone's connections to the store.
      partition() {
        relay.drop();
        return () => relay.drop();
      },
    });
    expect(result.violations).toEqual([]);
    expect(result.fenced.lost).toBe(0);
    expect(result.fenced.acknowledged).toBeGreaterThanOrEqual(10);
  },
);
