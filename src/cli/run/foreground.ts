import { type ChildProcess, spawn } from 'node:child_process';
import { existsSync, fstatSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import { isatty } from 'node:tty';
import type { Launch } from './orders.ts';
import { listProcesses } from './process-tree.ts';

const SHELL = '/bin/sh';

/**
 * Node can make a process group only by making a session, which has no /dev/tty, and so no
 * password prompts. A shell with job control makes a group, lends it the terminal, and takes the
 * terminal back. The traps are for a job that dies of Ctrl-C: dash would die too, before it has
 * taken the terminal back, and bash would skip the rest of the line and exit with 1.
 */
const LENDER = `trap : INT; trap 'exit 130' EXIT; set -m; ${SHELL} -c "$0" leasehold "$@"; trap "exit $?" EXIT`;

/** Tells its pid, and waits to be guarded. Ctrl-Z would leave the lock to a command at rest. */
const GATE = `trap '' TSTP; echo $$ >&3 && read -r _ <&3 && exec "$@" 3>&-`;

/** Whether the terminal is ours to lend: the rest of a pipeline, such as a pager, may need it. */
export function ownsTerminal(): boolean {
  const isPipe = (fd: number): boolean => fstatSync(fd).isFIFO() || fstatSync(fd).isSocket();
  if (!isatty(0) || isPipe(1) || !isatty(2) || !existsSync(SHELL)) return false;
  const self = listProcesses().find(({ pid }) => pid === process.pid);
  return self !== undefined && self.group === self.foreground;
}

export interface ForegroundJob {
  /** Exits with the command's code. */
  readonly shell: ChildProcess;
  /** Lets the command run. */
  open(): void;
}

/** Makes the command's process, as the terminal's foreground job, and tells `onPid` of it. */
export function prepareJob({ argv, env }: Launch, onPid: (pid: number) => void): ForegroundJob {
  const shell = spawn(SHELL, ['-c', LENDER, GATE, ...argv], { env, stdio: [0, 1, 2, 'pipe'] });
  const gate = shell.stdio[3] as Duplex;
  gate.on('error', () => undefined).once('data', (line) => onPid(Number(String(line))));
  return { shell, open: () => void gate.end('\n') };
}
