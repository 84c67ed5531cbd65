import { randomBytes } from 'node:crypto';
import type { Clock, Random, Timer } from '../engine/clock.ts';

/** The longest delay that Node's timers take. A longer one would fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

class SystemTimer implements Timer {
  readonly #timeout: NodeJS.Timeout;

  constructor(timeout: NodeJS.Timeout) {
    this.#timeout = timeout;
  }

  cancel(): void {
    clearTimeout(this.#timeout);
  }
}

export const systemClock: Clock = {
  now: () => performance.now(),
  wallMs: () => Date.now(),
  after(delayMs, callback) {
    const ms = Math.min(Math.max(1, Math.ceil(delayMs)), MAX_TIMER_MS);
    return new SystemTimer(setTimeout(callback, ms));
  },
  defer: (callback) => void setImmediate(callback),
};

const ID_BYTES = 12;

/** Drawing random bytes costs as much for a hundred ids as for one. */
function* randomIds(): Generator<string, never> {
  for (;;) {
    const bytes = randomBytes(100 * ID_BYTES);
    for (let at = 0; at < bytes.length; at += ID_BYTES)
      yield bytes.toString('hex', at, at + ID_BYTES);
  }
}

const ids = randomIds();

export const systemRandom: Random = { fraction: () => Math.random(), id: () => ids.next().value };
