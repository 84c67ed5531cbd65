// What `run` and its watchdog say to each other.
import { constants } from 'node:os';

/** The machine's monotonic clock. Unlike `performance.now()`, it reads the same in each process. */
export function machineMs(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** By `machineMs`. Each lies before the end of the hold's window. */
export interface Deadlines {
  readonly terminateAt: number;
  readonly killAt: number;
}

export interface Launch {
  readonly argv: readonly string[];
  readonly env: NodeJS.ProcessEnv;
}

export type Order =
  | ({ readonly order: 'deadlines' } & Deadlines)
  /** Start the command. As its parent, the watchdog knows of it whenever `run` dies. */
  | ({ readonly order: 'start' } & Launch)
  /** `run` has made the command's process, which waits until this is acknowledged. */
  | {
      readonly order: 'adopt';
      readonly pid: number;
      readonly shell: number | undefined;
      readonly mark: string;
    }
  /** An adopted command has exited. */
  | { readonly order: 'exited'; readonly code: number }
  | { readonly order: 'signal'; readonly signal: NodeJS.Signals }
  /** Send SIGTERM, unless that was done. */
  | { readonly order: 'terminate' };

export interface Ending {
  /** As a shell would give it. */
  readonly code: number;
  /** A deadline came before the command's end. */
  readonly cutShort: boolean;
  /** Why it never ran, or why it was killed while the lock stood. */
  readonly failure?: string | undefined;
}

export type Report =
  | { readonly report: 'ready' }
  | { readonly report: 'guarding'; readonly pid: number }
  /** Nothing of the command is left. */
  | ({ readonly report: 'ended' } & Ending);

/** What `run` passes on to its command. */
export const FORWARDED_SIGNALS = [
  'SIGHUP',
  'SIGINT',
  'SIGQUIT',
  'SIGTERM',
  'SIGUSR1',
  'SIGUSR2',
  'SIGWINCH',
] as const;

export function exitCode(code: number | null, signal: NodeJS.Signals | null): number {
  return signal ? 128 + constants.signals[signal] : (code ?? 1);
}
