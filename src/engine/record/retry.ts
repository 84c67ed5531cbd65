import { backoffMs } from '../../backoff.ts';
import { LockError, Obstacle } from '../../protocol/errors.ts';
import type { Failure } from '../store.ts';

const FIRST_DELAY_MS = 40;

/** How long a call to the store may take, and how long the retry of a failed one may wait. */
export interface CallTiming {
  readonly timeoutMs: number;
  readonly maxDelayMs: number;
  /** A longer `Retry-After` from the server is cut down to this. */
  readonly maxRetryAfterMs: number;
}

/** The timing of calls on which no hold depends. */
export const DEFAULT_TIMING: CallTiming = {
  timeoutMs: 2000,
  maxDelayMs: 2000,
  maxRetryAfterMs: 30_000,
};

/** A renewal starts a third of the lease before the window ends. Several attempts must fit in. */
export function renewalTiming(durationMs: number): CallTiming {
  return {
    timeoutMs: Math.min(Math.max(durationMs / 8, 333), 5000),
    maxDelayMs: Math.min(durationMs / 30, DEFAULT_TIMING.maxDelayMs),
    maxRetryAfterMs: durationMs / 8,
  };
}

/** The failures in a row of one kind of call, and when that kind may be tried again. */
export class Retries {
  failures = 0;
  last: Failure | undefined;
  /** The number of the call that failed last. */
  lastCall = 0;
  retryAt = -Infinity;
  #earliestRetryAt = -Infinity;

  /** The timeout grows with each failure, in case the store is merely slow. */
  timeoutMs(timing: CallTiming): number {
    return Math.round(timing.timeoutMs * (1 + Math.min(this.failures, 4) / 2));
  }

  fail(failure: Failure, call: number, now: number, timing: CallTiming, jitter: number): void {
    const limits = { firstMs: FIRST_DELAY_MS, maxMs: timing.maxDelayMs };
    const askedMs = Math.min(failure.retryAfterMs ?? 0, timing.maxRetryAfterMs);
    this.failures += 1;
    this.last = failure;
    this.lastCall = call;
    this.#earliestRetryAt = now + Math.max(askedMs, FIRST_DELAY_MS / 2);
    this.retryAt = Math.max(this.#earliestRetryAt, now + backoffMs(limits, this.failures, jitter));
  }

  /** Somebody waits for an answer, so the retry comes as soon as the store allows. */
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
