import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, output } from '../support/index.ts';

/** The largest young generation, in MiB, of a process whose objects often survive a collection. */
async function peakYoungMiB(setUp: string) {
  const program = `
    import { setImmediate } from 'node:timers/promises';
    import { getHeapSpaceStatistics } from 'node:v8';
    import * as heap from ${JSON.stringify(join(ROOT, 'src/cli/heap.ts'))};
    ${setUp};
    const kept = [];
    let peak = 0;
    for (let turn = 0; turn < 4000; turn++) {
      kept[turn % 200] = Array.from({ length: 1000 }, (_, index) => ({ turn, index }));
      await setImmediate();
      const young = getHeapSpaceStatistics().find((space) => space.space_name === 'new_space');
      peak = Math.max(peak, young.space_size);
    }
    process.stdout.write(String(peak / 2 ** 20));`;
  return Number(await output(process.execPath, ['--input-type=module', '-e', program]));
}

test('the young generation grows only as far as it is allowed to', async () => {
  const small = 'heap.keepHeapSmall()';
  expect(await peakYoungMiB('')).toBeGreaterThan(16);
  expect(await peakYoungMiB(small)).toBeLessThan(16);
  expect(await peakYoungMiB(`${small}; heap.growWhenBusy()`)).toBe(16);
  const underTightLimit = `${small}; heap.growWhenBusy(64 * 2 ** 20)`;
  expect(await peakYoungMiB(underTightLimit)).toBeLessThan(16);
});

test('under a tight limit, young garbage does not pile up while a large heap is marked', async () => {
  const program = `
    import { setImmediate } from 'node:timers/promises';
    import { getHeapStatistics } from 'node:v8';
    import * as heap from ${JSON.stringify(join(ROOT, 'src/cli/heap.ts'))};
    heap.keepHeapSmall();
    heap.growWhenBusy(64 * 2 ** 20);
    const kept = [];
    let [mostFreed, last] = [0, 0];
    for (let turn = 0; turn < 1500; turn++) {
      kept.push(Array.from({ length: 1000 }, (_, index) => ({ turn, index })));
      for (let round = 0; round < 20; round++) globalThis.garbage = kept[turn].map((it) => [it]);
      await setImmediate();
      const used = getHeapStatistics().used_heap_size;
      [mostFreed, last] = [Math.max(mostFreed, last - used), used];
    }
    process.stdout.write(String(mostFreed / 2 ** 20));`;
  const mostFreedMiB = await output(process.execPath, ['--input-type=module', '-e', program]);
  expect(Number(mostFreedMiB)).toBeLessThan(20);
});
