// How `run`, `acquire` and `release` report a request that the engine has refused.
import { type LockError, Obstacle } from '../protocol/errors.ts';
import { heldBy } from './holder-names.ts';
import type { RequestFlags } from './request-flags.ts';

/** The commands' own exit codes. They follow sysexits.h, so a command under `run` seldom uses them. */
export const EXIT = { unavailable: 69, lost: 76 } as const;

/** The pause between a refusal or a loss and the next request. */
export const RETRY_MS = 1000;

/**
 * How long a request without `--wait` tries to reach the cluster. Once it is in the queue, it waits
 * without a limit.
 */
export const CONNECT_TIMEOUT_MS = 30_000;

export function isOutage(error: LockError): boolean {
  return error.code === 'unavailable' && !(error instanceof Obstacle);
}

export interface Report {
  readonly lines: readonly string[];
  readonly code: number;
}

export function reportRefusal(
  command: 'run' | 'acquire',
  name: string,
  error: LockError,
  { busyExitCode }: RequestFlags,
): Report {
  const { code, message, fields } = error;
  if (code !== 'busy' && code !== 'suspended') {
    return { lines: [message], code: isOutage(error) ? EXIT.unavailable : 1 };
  }
  const lines = [`${name} is ${code}${heldBy(fields.holders)}`];
  // The engine's message is advice about the HTTP API, so it is shown only if it names `run`.
  if (message.includes('leasehold run')) {
    lines.push(message.replace('leasehold run', `leasehold ${command}`));
  }
  return { lines, code: busyExitCode };
}
