import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

/**
 * Limits the growth of V8's heap. Under load the young generation would grow by about 100 MiB, and
 * the old one to four times what is in use, which a container's limit doesn't allow. Call it after
 * the imports, because Node's own modules load more slowly once a flag has changed.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=30');
}

/**
 * Lets the young generation double until it has `bytes`, which saves collections at thousands of
 * requests a second. V8's own limit can be set only on Node's command line, so the size is checked
 * after each collection.
 */
export function growYoungGenerationTo(bytes: number): void {
  new PerformanceObserver(() => {
    const young = getHeapSpaceStatistics().find(({ space_name: name }) => name === 'new_space');
    const mayDouble = young !== undefined && 2 * young.space_size <= bytes;
    setFlagsFromString(`--semi-space-growth-factor=${mayDouble ? 2 : 1}`);
  }).observe({ type: 'gc' });
}
