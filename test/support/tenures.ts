/** The time in which an app was entitled to act on one grant, by a clock that all apps share. */
export interface Tenure {
  token: string;
  from: number;
  until: number;
}

/**
 * What breaks exclusion or fencing among the tenures of one mutex: in the order of their tokens,
 * each must end before the next begins. A grant that was read after its window has no tenure.
 */
export function violationsAmong(tenures: readonly Tenure[]): string[] {
  const ordered = tenures.toSorted((a, b) => Number(BigInt(a.token) - BigInt(b.token)));
  const found: string[] = [];
  let last: Tenure | undefined;
  for (const [index, tenure] of ordered.entries()) {
    if (tenure.token === ordered[index - 1]?.token) found.push(`${tenure.token} was granted twice`);
    if (tenure.until <= tenure.from) continue;
    if (last && tenure.from < last.until) {
      const earlyMs = Math.ceil(last.until - tenure.from);
      found.push(`${tenure.token} began ${earlyMs} ms before ${last.token} ended`);
    }
    if (!last || tenure.until > last.until) last = tenure;
  }
  return found;
}
