import type { IOType } from 'node:child_process';

/** The lowest descriptor that a child can be given besides the standard ones and `inherited`. */
export function firstFree(inherited: readonly number[]): number {
  let fd = 3;
  while (inherited.includes(fd)) fd++;
  return fd;
}

/**
 * Builds `stdio` for `spawn`. The standard streams and `inherited` keep their numbers, and `extra`
 * gets the number `firstFree(inherited)`.
 */
export function stdioWith(
  inherited: readonly number[],
  extra: IOType | 'ipc' = 'ignore',
): (number | IOType | 'ipc')[] {
  const free = firstFree(inherited);
  const kept = new Set([0, 1, 2, ...inherited]);
  return Array.from({ length: Math.max(free, ...inherited) + 1 }, (_, fd) => {
    if (kept.has(fd)) return fd;
    return fd === free ? extra : 'ignore';
  });
}
