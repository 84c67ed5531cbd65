// The write that makes a key's record also grants the key. It replaces no version to take a token
// from, so that token is the record's first version less one. The writer can't know that yet, and
// stores a placeholder, which the next writer replaces.
import { PENDING_TOKEN, knownToken } from './entry.ts';
import type { LockRecord } from './record.ts';

const PENDING_REVOKER = new RegExp(`(?<=^|&)${PENDING_TOKEN}(?==)`);

/** Fills in the token of the grants that were made with the record. */
export function withFirstToken(record: LockRecord, firstVersion: bigint | undefined): LockRecord {
  const { state } = record;
  const isPending =
    state.lastToken === PENDING_TOKEN || state.holders.some(({ token }) => token === PENDING_TOKEN);
  if (!isPending || firstVersion === undefined) return record;
  const first = String(firstVersion - 1n);
  const filled = (token: string): string => knownToken(token) ?? first;
  return {
    ...record,
    unstoredToken: first,
    state: {
      ...state,
      lastToken: filled(state.lastToken),
      holders: state.holders.map((holder) => ({ ...holder, token: filled(holder.token) })),
    },
    revokedTokens: record.revokedTokens.map(filled),
    revokedBy: record.revokedBy.replace(PENDING_REVOKER, first),
  };
}
