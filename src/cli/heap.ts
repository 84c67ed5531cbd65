import { PerformanceObserver } from 'node:perf_hooks';
import { setFlagsFromString } from 'node:v8';
import { collectAll, heapSpace } from '../sidecar/memory.ts';

/** A process whose collections come this close together is busy. */
const BUSY_GAP_MS = 100;

/** A busy sidecar gains nothing from a larger young generation. */
const YOUNG_BYTES = 16 * 2 ** 20;

/** Past this share of the memory limit, room for garbage would be room that holds can't have. */
const TIGHT_SHARE = 0.6;

/** The old generation is collected once it has grown by this much of itself or, if tight, of the limit. */
const GROWTH = { percent: 30, tightShare: 1 / 32 } as const;

/**
 * Limits the growth of V8's heap. Under load the young generation would grow by about 100 MiB, and
 * the old one to four times what is in use, which a container's limit doesn't allow.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString(`--heap-growing-percent=${GROWTH.percent}`);
}

/**
 * Most sidecars are idle for life. Loading their code would double the young generation, start V8's
 * top compiler, and leave garbage for good, at 4 MiB each. So call this before the imports, and
 * `growWhenBusy` after.
 */
export function startSmall(): void {
  keepHeapSmall();
  setFlagsFromString('--no-turbofan --memory-saver-mode');
}

/**
 * V8's own limit on the young generation can be set only on Node's command line, so its size is
 * checked after each collection.
 *
 * While V8 marks the old generation step by step, it collects no young objects, and a busy process
 * piles up 30 to 50 MiB of them. So one that is short of memory is collected in single pauses.
 */
export function growWhenBusy(limitBytes = Infinity): void {
  let collectedAt = -Infinity;
  let leastOldBytes = Infinity;
  let inForce = '';
  new PerformanceObserver(() => {
    const isBusy = performance.now() - collectedAt < BUSY_GAP_MS;
    const isTight = process.memoryUsage.rss() > TIGHT_SHARE * limitBytes;
    const mayDouble = isBusy && !isTight && 2 * heapSpace('new_space').space_size <= YOUNG_BYTES;
    const flags = [
      `--semi-space-growth-factor=${mayDouble ? 2 : 1}`,
      isTight ? '--no-incremental-marking' : '--incremental-marking',
      isBusy ? '--turbofan --no-memory-saver-mode' : '',
    ].join(' ');
    if (flags !== inForce) setFlagsFromString(flags);
    inForce = flags;
    // Without those steps, V8 itself would start a collection only long after it is due.
    const grownBytes = heapSpace('old_space').space_used_size - leastOldBytes;
    if (isTight && grownBytes > GROWTH.tightShare * limitBytes) {
      collectAll();
      leastOldBytes = Infinity;
    }
    leastOldBytes = Math.min(leastOldBytes, heapSpace('old_space').space_used_size);
    collectedAt = performance.now();
  }).observe({ type: 'gc' });
}
