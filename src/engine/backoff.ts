import { LockError, Obstacle } from '../protocol/errors.ts';
import type { Failure } from './store.ts';

const FIRST_DELAY_MS = 40;
const MAX_DELAY_MS = 2000;

/** How long a call may take, and how long a retry may wait. */
export interface Pace {
  readonly timeoutMs: number;
  readonly maxDelayMs: number;
  /** Even `Retry-After` can't put a retry off for longer. */
  readonly maxObedienceMs: number;
}

export const UNHURRIED: Pace = {
  timeoutMs: 2000,
  maxDelayMs: MAX_DELAY_MS,
  maxObedienceMs: 30_000,
};

/** Fits several attempts into the `D/3` between a renewal's start and the end of the window. */
export function renewalPace(durationMs: number): Pace {
  return {
    timeoutMs: Math.min(Math.max(durationMs / 8, 333), 5000),
    maxDelayMs: Math.min(durationMs / 30, MAX_DELAY_MS),
    maxObedienceMs: durationMs / 8,
  };
}

/** The run of failures of one kind of call. */
export class Backoff {
  failures = 0;
  last: Failure | undefined;
  /** The number of the call that failed last. */
  lastCall = 0;
  retryAt = -Infinity;
  #earliestRetryAt = -Infinity;

  /** Grows with failures, in case the store is merely slow. */
  timeoutMs(pace: Pace): number {
    return Math.round(pace.timeoutMs * (1 + Math.min(this.failures, 4) / 2));
  }

  fail(failure: Failure, call: number, now: number, pace: Pace, jitter: number): void {
    const delayMs = Math.min(FIRST_DELAY_MS * 2 ** this.failures, pace.maxDelayMs);
    const askedMs = Math.min(failure.retryAfterMs ?? 0, pace.maxObedienceMs);
    this.failures += 1;
    this.last = failure;
    this.lastCall = call;
    this.#earliestRetryAt = now + Math.max(askedMs, FIRST_DELAY_MS / 2);
    this.retryAt = Math.max(this.#earliestRetryAt, now + delayMs * (1 - jitter / 2));
  }

  /** Somebody waits for an answer: retry as soon as the store allows. */
  hurry(): void {
    this.retryAt = Math.min(this.retryAt, this.#earliestRetryAt);
  }

  reset(): void {
    this.failures = 0;
    this.last = undefined;
    this.retryAt = -Infinity;
  }
}

export function toLockError({ code, detail }: Failure): LockError {
  return code === 'rejected' ? new Obstacle(detail) : new LockError(code, detail);
}
