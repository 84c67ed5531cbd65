import type { Clock, Timer } from './clock.ts';

/**
 * A timer that can be moved. It may fire a little early, so its callback must check the time, and
 * set it again if need be.
 */
export class Alarm {
  readonly #clock: Clock;
  readonly #callback: () => void;
  #timer: Timer | undefined;
  #at = Infinity;

  constructor(clock: Clock, callback: () => void) {
    this.#clock = clock;
    this.#callback = callback;
  }

  /** `Infinity` switches it off. */
  set(at: number): void {
    if (at === this.#at) return;
    this.#timer?.cancel();
    this.#at = at;
    if (at === Infinity) return;
    this.#timer = this.#clock.after(Math.max(0, at - this.#clock.now()), () => {
      this.#at = Infinity;
      this.#callback();
    });
  }

  setNoLaterThan(at: number): void {
    this.set(Math.min(at, this.#at));
  }

  cancel(): void {
    this.set(Infinity);
  }
}

/**
 * Collects the moments that one step of a loop waits for, and keeps the earliest as `next`. Asking
 * whether a moment is due is what schedules it.
 */
export class Agenda {
  readonly now: number;
  next = Infinity;

  constructor(now: number) {
    this.now = now;
  }

  /** Whether `at` has come. If it hasn't, the loop will run again when it does. */
  due(at: number): boolean {
    if (at <= this.now) return true;
    this.next = Math.min(this.next, at);
    return false;
  }
}
