/**
 * The two rules that carry exclusion, as fractions of an entry's lease duration `D`:
 *
 * 1. A holder may act for `2D/3` from when it *sent* the write that carried its beat.
 * 2. Anyone may remove a holder whose beat it has itself seen unchanged for `D`.
 *
 * The gap between them allows for clocks whose rates are up to 1.25 times apart, with room to spare.
 */
export function windowMs(durationMs: number): number {
  return (2 * durationMs) / 3;
}

/** A hold starts only with this much of its window left. With less, it renews first. */
export function startingWindowMs(durationMs: number): number {
  return durationMs / 3;
}

/** `jitter` is in [0, 1). It only shortens the interval, so a renewal is never overdue by chance. */
export function renewalIntervalMs(durationMs: number, jitter: number): number {
  return (durationMs / 3) * (1 - jitter / 10);
}

/** A beat that is this old should have been followed by another. */
export function overdueMs(durationMs: number): number {
  return 0.4 * durationMs;
}

/** How long a promoted waiter has to show that it lives. It doubles each time that was too short. */
export const FIRST_GRACE_MS = 1000;
