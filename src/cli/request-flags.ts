// What `run` and `acquire` have in common: how to ask for a lock.
import { type Command, InvalidArgumentError } from 'commander';
import type { Ask } from '../engine/requests/ask.ts';
import { LIMITS } from '../protocol/limits.ts';
import { duration, flag, longDuration } from './flags.ts';
import { type LockFlags, textUpTo } from './lock-flags.ts';

/** How long past `--wait` a request stays to find out whether an overdue holder is dead. */
const OVERDUE_WAIT_MS = 60_000;

export interface RequestFlags extends LockFlags {
  readonly wait?: number;
  readonly shared?: boolean;
  readonly priority?: number;
  readonly value?: string;
  readonly minHold?: number;
  readonly busyExitCode: number;
}

function priority(text: string): number {
  const value = Number(text);
  if (/^[-+]?\d+$/.test(text.trim()) && (value | 0) === value) return value;
  throw new InvalidArgumentError('Write a whole number that fits in 32 bits.');
}

function exitCode(text: string): number {
  if (/^\d{1,3}$/.test(text.trim()) && Number(text) <= 255) return Number(text);
  throw new InvalidArgumentError('Write a whole number from 0 to 255.');
}

export function withRequestFlags(command: Command): Command {
  return command
    .addOption(
      flag('--wait <duration>', 'give up after this long; 0 tries once (default: none)', duration),
    )
    .option('--shared', 'hold it along with other shared holders')
    .addOption(flag('--priority <number>', 'higher goes first, under order: Priority', priority))
    .addOption(flag('--value <text>', 'shown to observers', textUpTo(LIMITS.valueBytes)))
    .addOption(
      flag(
        '--min-hold <duration>',
        'keep others out until this long after the grant',
        longDuration,
      ),
    )
    .addOption(
      flag('--busy-exit-code <code>', 'exit with this if the lock is busy', exitCode, '75'),
    );
}

export function inSeconds(durationMs: number | undefined): number | undefined {
  return durationMs === undefined ? undefined : durationMs / 1000;
}

export function askOf(name: string, flags: RequestFlags): Ask {
  return {
    locks: [{ name, key: flags.key, mode: flags.shared ? 'shared' : 'exclusive' }],
    priority: flags.priority,
    value: flags.value,
    waitSeconds: inSeconds(flags.wait),
    minHoldSeconds: inSeconds(flags.minHold),
    overdueWaitMs: OVERDUE_WAIT_MS,
  };
}
