import { randomUUID } from 'node:crypto';
import type { Clock, Random } from '../engine/clock.ts';

/** The longest delay that Node's timers take. A longer one would fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  wallMs: () => Date.now(),
  after(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(1, Math.ceil(delayMs)), MAX_TIMER_MS));
    return { cancel: () => clearTimeout(timer) };
  },
};

export const systemRandom: Random = {
  fraction: () => Math.random(),
  id: () => randomUUID().replaceAll('-', '').slice(-24),
};
