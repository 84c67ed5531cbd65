import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import {
  type HeapSpaceInfo,
  getHeapSpaceStatistics,
  getHeapStatistics,
  setFlagsFromString,
} from 'node:v8';
import { runInNewContext } from 'node:vm';

/**
 * The shares of the memory limit at which the process counts as full. Past `BRIM_SHARE`, its heap
 * must shrink further before it has room again. The rest of the limit is for the kernel's side of
 * the connections, for Node's own code, and for the garbage from serving the current holds.
 */
const FULL_SHARE = 0.7;
const BRIM_SHARE = 0.8;

/** How long a measurement is reused, because taking one costs about as much as a request. */
const SAMPLE_MS = 10;

/** The least time between forced garbage collections, each of which pauses the process. */
const COLLECT_MS = 5000;

interface MemoryUse {
  /** What the process has taken from the system, and seldom gives back. */
  readonly takenBytes: number;
  /** What JavaScript objects and buffers fill of that, including garbage. */
  readonly heapBytes: number;
}

/** The memory limit of this process's cgroup, if it has one. */
export function memoryLimitBytes(): number | undefined {
  const bytes = process.constrainedMemory();
  return bytes > 0 && bytes < totalmem() ? bytes : undefined;
}

/**
 * Measures the memory in use. Pages of files, such as Node's own code, are left out, because the
 * kernel drops them before it kills a process.
 */
function measure(): MemoryUse {
  const kibibytes = /^RssAnon:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'latin1'))?.[1];
  const { used_heap_size: used, external_memory: external } = getHeapStatistics();
  const takenBytes = kibibytes ? 1024 * Number(kibibytes) : process.memoryUsage.rss();
  return { takenBytes, heapBytes: used + external };
}

export function heapSpace(name: 'new_space' | 'old_space'): HeapSpaceInfo {
  return getHeapSpaceStatistics().find(({ space_name: its }) => its === name) as HeapSpaceInfo;
}

/** A young generation that is larger than this is worth giving back to the system. */
const SPARE_YOUNG_BYTES = 8 * 2 ** 20;

let collector: ((options?: object) => void) | undefined;

/** Collects the whole heap in one pause. */
export function collectAll(options?: object): void {
  if (!collector) setFlagsFromString('--expose-gc');
  collector ??= runInNewContext('gc') as (options?: object) => void;
  if (options) collector(options);
  else collector();
}

/**
 * Forces a garbage collection. A process that only refuses requests makes little garbage, so V8
 * might not collect for minutes. Only the slower `last-resort` one shrinks the young generation.
 */
function collectGarbage(): void {
  if (heapSpace('new_space').space_size < SPARE_YOUNG_BYTES) collectAll();
  else collectAll({ type: 'major', execution: 'sync', flavor: 'last-resort' });
}

/** Says whether the process is too near its memory limit to take on more. */
export class MemoryGauge {
  readonly limitBytes: number;
  #collectedAt = -Infinity;
  #sampledAt = -Infinity;
  #full = false;
  #heapWhenFull: number | undefined;

  constructor(limitBytes: number) {
    this.limitBytes = limitBytes;
  }

  /**
   * Memory that was freed stays with the process and is used again. So a process that has once
   * been full has room again when its heap is smaller than it was then.
   */
  isFull(now: number): boolean {
    if (now - this.#sampledAt < SAMPLE_MS) return this.#full;
    if (now - this.#collectedAt > COLLECT_MS && this.#seemsFull()) {
      this.#collectedAt = now;
      collectGarbage();
    }
    const { takenBytes, heapBytes } = measure();
    const share = takenBytes / this.limitBytes;
    this.#sampledAt = now;
    this.#heapWhenFull = share < FULL_SHARE ? undefined : (this.#heapWhenFull ?? heapBytes);
    const roomBelow = (share < BRIM_SHARE ? 1 : 0.8) * (this.#heapWhenFull ?? Infinity);
    this.#full = heapBytes >= roomBelow;
    return this.#full;
  }

  #seemsFull(): boolean {
    const { takenBytes, heapBytes } = measure();
    return (
      takenBytes >= FULL_SHARE * this.limitBytes && heapBytes >= (this.#heapWhenFull ?? 0) * 0.8
    );
  }
}
