import type { LockRecord } from '../lock/record.ts';
import { LockError } from '../protocol/errors.ts';

/** What rules a record from outside it: nothing for a lock, and the lock for each of its keys. */
export interface Governor {
  /** A hold that was granted under another epoch is lost. */
  readonly epoch: string;
  /** No window ends later than `W` after this. */
  readonly vouchedAt: number;
  /** The record, under the policy that is in force. */
  govern(record: LockRecord): LockRecord;
  /** Why nobody may ask for it. */
  refusal(record: LockRecord): LockError | undefined;
}

export function notDeclared(name: string): LockError {
  return new LockError(
    'not-declared',
    `No Ready DistributedLock is named "${name}", and this sidecar runs with --require-declared. ` +
      'Declare it, or check its status and the operator.',
  );
}

export function lockGovernor(name: string, requireDeclared: boolean): Governor {
  return {
    epoch: '',
    vouchedAt: Infinity,
    govern: (record) => record,
    refusal: (record) =>
      requireDeclared && (!record.declared || record.deleting) ? notDeclared(name) : undefined,
  };
}
