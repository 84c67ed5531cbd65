import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, getHeapStatistics, setFlagsFromString } from 'node:v8';

/** A process whose collections come this close together is busy. */
const BUSY_GAP_MS = 100;

/** A busy sidecar gains nothing from a larger young generation. */
const YOUNG_BYTES = 16 * 2 ** 20;

/** Once the heap has this share of the memory limit, room for garbage is room that holds can't have. */
const TIGHT_SHARE = 0.3;

/**
 * How the old generation is collected. While V8 marks it step by step, it collects no young objects,
 * and a busy process piles up 30 to 50 MiB of them. A tight one pauses for the marking instead.
 */
const COLLECTION = {
  usual: '--heap-growing-percent=30 --incremental-marking',
  tight: '--heap-growing-percent=10 --no-incremental-marking',
} as const;

/**
 * Limits the growth of V8's heap. Under load the young generation would grow by about 100 MiB, and
 * the old one to four times what is in use, which a container's limit doesn't allow.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString(COLLECTION.usual);
}

/**
 * Most sidecars are idle for life. Loading their code would double the young generation, and would
 * start V8's top compiler, at 4 MiB each. So call this before the imports, and `growWhenBusy` after.
 */
export function startSmall(): void {
  keepHeapSmall();
  setFlagsFromString('--no-turbofan');
}

/**
 * V8's own limit on the young generation can be set only on Node's command line, so its size is
 * checked after each collection.
 */
export function growWhenBusy(limitBytes = Infinity): void {
  let collectedAt = -Infinity;
  let inForce = '';
  new PerformanceObserver(() => {
    const isBusy = performance.now() - collectedAt < BUSY_GAP_MS;
    collectedAt = performance.now();
    const young = getHeapSpaceStatistics().find(({ space_name: name }) => name === 'new_space');
    const isTight = getHeapStatistics().used_heap_size > TIGHT_SHARE * limitBytes;
    const mayDouble =
      isBusy && !isTight && young !== undefined && 2 * young.space_size <= YOUNG_BYTES;
    const flags = [
      `--semi-space-growth-factor=${mayDouble ? 2 : 1}`,
      COLLECTION[isTight ? 'tight' : 'usual'],
      isBusy ? '--turbofan' : '',
    ].join(' ');
    if (flags !== inForce) setFlagsFromString(flags);
    inForce = flags;
  }).observe({ type: 'gc' });
}
