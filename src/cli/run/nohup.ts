import { existsSync, lstatSync, readlinkSync } from 'node:fs';

/**
 * Whether nohup started this process. Node resets nohup's handling of SIGHUP before any script
 * runs, so this looks for two other signs. bash and zsh put the program that they started in `_`.
 * And GNU's nohup replaces a terminal on standard input with /dev/null, opened for writing only.
 */
export function startedByNohup(): boolean {
  if (process.env._?.endsWith('/nohup')) return true;
  const input = '/proc/self/fd/0';
  if (!existsSync(input)) return false;
  return readlinkSync(input) === '/dev/null' && (lstatSync(input).mode & 0o400) === 0;
}
