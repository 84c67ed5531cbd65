import type { Clock, Timer } from '../../../src/engine/clock.ts';
import type { Timeline } from './timeline.ts';

/** The design's assumption: no monotonic clock runs more than this much faster than another. */
export const MAX_RATE = 1.25;

const MAX_READINGS = 200_000;

/** One process, from its start to its end, with its own two clocks. */
export class Host {
  readonly timeline: Timeline;
  readonly name: string;
  readonly rate: number;
  /** For production code. Its timers are counted, so that a leak shows. */
  readonly clock: Clock;
  timers = 0;
  alive = true;
  pausedUntil = -Infinity;
  wallOffsetMs = Date.UTC(2030, 0);
  /** Some fault has hit it, so nothing is promised about how promptly it acts. */
  troubled = false;
  /** It runs the last release's engine. */
  isReleased = false;
  readonly #origin: number;

  constructor(timeline: Timeline, name: string, rate = 1) {
    this.timeline = timeline;
    this.name = name;
    this.rate = rate;
    this.#origin = timeline.dice.between(0, 1e6) - rate * timeline.now;
    this.clock = {
      now: () => this.now(),
      wallMs: () => this.wallOffsetMs + timeline.now,
      after: (delayMs, callback) => this.#timer(delayMs, callback),
      defer: (callback) => void this.after(0, callback),
    };
  }

  now(): number {
    if (++this.timeline.readings > MAX_READINGS) throw new Error(`${this.name} loops without end`);
    return this.#origin + this.rate * this.timeline.now;
  }

  /** The true time at which its clock shows `localMs`. */
  trueTime(localMs: number): number {
    return (localMs - this.#origin) / this.rate;
  }

  /** Runs `action` in this process. What a pause holds up comes afterwards, in any order. */
  after(trueDelayMs: number, action: () => void): Timer {
    const { timeline } = this;
    const attempt = () => {
      if (!this.alive) return;
      const pausedMs = this.pausedUntil - timeline.now;
      if (pausedMs > 0) event = timeline.after(pausedMs + timeline.dice.between(0.01, 1), attempt);
      else action();
    };
    let event = timeline.after(trueDelayMs, attempt);
    return { cancel: () => event.cancel() };
  }

  /** As Node's: whole milliseconds, a little late, and now and then a little early. */
  #timer(delayMs: number, callback: () => void): Timer {
    const localMs = Math.max(1, Math.ceil(delayMs)) + this.timeline.dice.between(-0.2, 1.5);
    let pending = true;
    const settle = () => {
      if (pending) this.timers -= 1;
      pending = false;
    };
    this.timers += 1;
    const timer = this.after(localMs / this.rate, () => {
      settle();
      callback();
    });
    return {
      cancel: () => {
        settle();
        timer.cancel();
      },
    };
  }
}
