import type { LockStatus } from '../lock-status.ts';
import { printable } from '../terminal.ts';

/**
 * How often `--watch` checks the clock. A dead holder writes nothing, so no change would show that
 * it is `overdue`.
 */
export const REVIEW_MS = 1000;

let lastWarning = '';

export function warnOfOutage(cause: string): void {
  if (cause !== lastWarning) console.error(`warning: this may be out of date: ${printable(cause)}`);
  lastWarning = cause;
}

/** Returns text that is equal for two statuses that differ only by renewals. */
export function gist(status: LockStatus, keys: readonly LockStatus[] = []): string {
  return JSON.stringify([status, ...keys].map((one) => ({ ...one, renewTime: undefined })));
}
