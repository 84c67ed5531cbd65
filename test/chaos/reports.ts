import type { Tenure } from '../support/tenures.ts';

export interface AppSettings {
  pod: number;
  sidecarSocket: string;
  storeSocket: string;
  lock: string;
  key: string | undefined;
}

/** A line of an app's output. */
export type Report =
  | { event: 'granted' | 'renewed'; token: string; at: number; until: number }
  | { event: 'done'; token: string; at: number };

/** Unlike `performance.now()`, it has the same zero in every process of a machine. */
export function monotonicMs() {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** One process's tenures. Each ends with its last window, or when the app let go or was killed. */
export function tenuresOf(reports: readonly Report[], killedAt: number): Tenure[] {
  const tenures: Tenure[] = [];
  let current: Tenure | undefined;
  for (const report of reports) {
    if (report.event === 'granted') {
      current = { token: report.token, from: report.at, until: report.until };
      tenures.push(current);
    } else if (current && report.event === 'done') {
      current.until = Math.min(current.until, report.at);
      current = undefined;
    } else if (current && report.event === 'renewed') {
      current.until = Math.max(current.until, report.until);
    }
  }
  if (current) current.until = Math.min(current.until, killedAt);
  return tenures;
}
