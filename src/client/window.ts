import type { HoldInfo } from '../protocol/wire.ts';

/** A window is called over this much before its end, because a timer may fire late. */
const LEAD = { share: 1 / 20, maxMs: 250 };

/** The longest delay that Node's timers take. A longer one would fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Times the window of one hold, by `performance.now()`. It doesn't keep the process alive. */
export class WindowTimer {
  readonly #onExpiry: () => void;
  #deadline = -Infinity;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;
  #expired = false;

  constructor(onExpiry: () => void) {
    this.#onExpiry = onExpiry;
  }

  /** Whether `onExpiry` was called, and no later window has come since. */
  get expired(): boolean {
    return this.#expired;
  }

  remainingMs(): number {
    return this.#closed ? 0 : Math.max(0, this.#deadline - performance.now());
  }

  /** Takes a window from the answer to a request that was sent at `sentAt`. */
  extend(sentAt: number, window: Pick<HoldInfo, 'validUntilMs' | 'validForMs'>): void {
    const deadline = sentAt + window.validUntilMs;
    // An event without a window makes the deadline NaN, which must not count as later.
    if (!(deadline > this.#deadline) || this.#closed) return;
    this.#deadline = deadline;
    this.#expired = false;
    this.#arm(deadline, Math.min(LEAD.share * window.validForMs, LEAD.maxMs));
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  #arm(deadline: number, leadMs: number): void {
    const delayMs = Math.max(0, this.remainingMs() - leadMs);
    const expire = (): void => {
      if (this.#deadline !== deadline || this.#closed) return;
      this.#expired = true;
      this.#onExpiry();
    };
    clearTimeout(this.#timer);
    // If this process stalled, renewals may be waiting unread. `setImmediate` lets them be read
    // before the hold is declared lost.
    this.#timer =
      delayMs > MAX_TIMER_MS
        ? setTimeout(() => this.#arm(deadline, leadMs), MAX_TIMER_MS)
        : setTimeout(() => setImmediate(expire), delayMs);
    this.#timer.unref();
  }
}
