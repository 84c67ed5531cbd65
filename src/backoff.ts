export interface BackoffLimits {
  readonly firstMs: number;
  readonly maxMs: number;
}

/**
 * How long to wait before the next attempt, after `failures` failures in a row. The delay doubles
 * each time. `jitter`, in [0, 1), shortens it by up to half, so that processes don't retry in step.
 */
export function backoffMs(limits: BackoffLimits, failures: number, jitter: number): number {
  return Math.min(limits.firstMs * 2 ** (failures - 1), limits.maxMs) * (1 - jitter / 2);
}
