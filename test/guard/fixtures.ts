import { inject } from 'vitest';
import { listProcesses } from '../../src/cli/run/process-tree.ts';
import { type Child, type Sidecar, run, startProcess } from '../support/index.ts';

export { isAlive, revoke, said } from '../integration/cli/fixtures.ts';

export const GUARD = inject('guard');

let locks = 0;
export const newLock = () => `lock-${++locks}`;

export const envOf = ({ api }: Sidecar) => ({ LEASEHOLD_URL: api.url, GUARD });

/** Runs a shell script under the guard. `args` are the lock's name and the flags. */
export function startGuard(sidecar: Sidecar, args: string[], script: string) {
  return startProcess(GUARD, [...args, '--', 'sh', '-c', script], { env: envOf(sidecar) });
}

/** Runs a line of bash, in which $GUARD is the guard and $LOCK a new lock. */
export function bash(sidecar: Sidecar, line: string, input?: string) {
  return run('bash', ['-c', line], { env: { ...envOf(sidecar), LOCK: newLock() }, input });
}

export function watchdogOf(guard: Child) {
  return listProcesses().find(({ parent }) => parent === guard.pid)!.pid;
}

export async function holderKinds({ api }: Sidecar, lock: string) {
  return (await api.get(`/v1/locks/${lock}`)).body.holders.map(({ kind }) => kind);
}

/**
 * Four processes that ignore SIGTERM: the command, a child, one in another session, and a daemon
 * that has no parent and no environment. Each says "pid N", and ends by itself should a test fail.
 */
export const STUBBORN = `trap '' TERM
  work='echo "pid $$"; exec sleep 120'
  sh -c "$work" &
  setsid sh -c "$work" &
  (env -i setsid sh -c "$work" &)
  eval "$work"`;

export function stubbornPids(child: Child) {
  return child.until('started four processes', () => {
    const pids = child.lines.flatMap((line) => /^pid (\d+)$/.exec(line)?.[1] ?? []).map(Number);
    return pids.length === 4 && pids;
  });
}
