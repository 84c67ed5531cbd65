import { listProcesses } from '../../../src/cli/run/process-tree.ts';
import type { Child, Namespace } from '../../support/index.ts';

/** Waits for a line that matches, and gives the match, or its last group. */
export function said(child: Child, pattern: RegExp) {
  return child.until(`said ${pattern}`, () =>
    child.lines
      .map((line) => pattern.exec(line))
      .find(Boolean)
      ?.at(-1),
  );
}

export const isAlive = (pid: number) => listProcesses().some((it) => it.pid === pid && !it.zombie);

export function revoke(ns: Namespace, name: string, token: string) {
  return ns.patch('leases', name, { metadata: { annotations: { 'leasehold.dev/revoke': token } } });
}
