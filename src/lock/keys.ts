import { EMPTY_STATE, type LockRecord, NOTHING_CARRIED } from './record.ts';

/** What a key takes from the record of its lock. */
export type ParentTerms = Pick<LockRecord, 'policy' | 'declared' | 'deleting'>;

/** A key's record carries no policy. It follows its lock's, and is deleted along with its lock. */
export function underLock(key: LockRecord, lock: ParentTerms): LockRecord {
  const { policy, declared, deleting } = lock;
  return { ...key, policy, declared, deleting: key.deleting || deleting };
}

/** The record of a key that has never been written. */
export function newKeyUnder({ policy, declared, deleting }: ParentTerms): LockRecord {
  return {
    state: EMPTY_STATE,
    policy,
    declared,
    deleting,
    data: {},
    spec: {},
    foreign: undefined,
    revokedTokens: [],
    revokedBy: '',
    history: '',
    successor: undefined,
    carried: NOTHING_CARRIED,
  };
}
