import { expect, test } from 'vitest';
import { runChaos } from '../../chaos/chaos.ts';
import { freshNamespace } from '../../support/index.ts';

test('under pauses, kills and partitions, a store that checks tokens loses no update', async () => {
  const result = await runChaos({ namespace: await freshNamespace(), durationMs: 10_000 });
  expect(result.violations).toEqual([]);
  expect(result.fenced.lost).toBe(0);
  expect(result.fenced.acknowledged).toBeGreaterThanOrEqual(10);
  // The same history harms a store that doesn't check, so the faults did bite.
  expect(result.fenced.rejected).toBeGreaterThan(0);
  expect(result.unfenced.lost).toBeGreaterThan(0);
}, 150_000);
