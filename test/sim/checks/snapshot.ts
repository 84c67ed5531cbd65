import type { Copy } from '../../../src/engine/store.ts';
import type { Entry, StoredHolder as Holder } from '../../../src/lock/entry.ts';
import type { LockState } from '../../../src/lock/record.ts';
import { ANNOTATION } from '../../../src/protocol/names.ts';
import type { Policy } from '../../../src/protocol/wire.ts';
import { madeAt } from '../world/server.ts';

const PENDING = '"token":"00"';

export const GARBAGE = '{"format":';

/** One version of a record, read without the production codec. */
export interface Snapshot {
  readonly copy: Copy;
  readonly uid: string | undefined;
  readonly deleting: boolean;
  readonly garbage: boolean;
  readonly policy: Policy | undefined;
  readonly holders: readonly Holder[];
  readonly waiters: readonly Entry[];
  /** The token that `holders` have, and for which the record has only a placeholder. */
  readonly pendingToken: string | undefined;
  readonly lastIdentity: string | undefined;
  /** The identity in `spec`, if no entry has it. */
  readonly foreign: string | undefined;
  readonly data: string;
  readonly revoked: readonly string[];
  readonly successor: string | undefined;
}

/** While the state is garbage, the entries are those of `before`. */
export function snapshot(copy: Copy, before?: Snapshot): Snapshot {
  const present = copy.kind === 'present' ? copy : undefined;
  const { annotations = {}, spec = {} } = present?.document ?? {};
  const text = annotations[ANNOTATION.state];
  const garbage = text === GARBAGE;
  const pendingToken = text?.includes(PENDING) ? String(madeAt(present!) - 1n) : undefined;
  const state: Partial<Omit<LockState, 'holders'> & Pick<Snapshot, 'holders'>> = garbage
    ? before!
    : text
      ? JSON.parse(text.replaceAll(PENDING, `"token":"${pendingToken}"`))
      : {};
  const { holders = [], waiters = [], lastIdentity } = state;
  const policy = annotations[ANNOTATION.policy];
  const old = before?.copy.kind === 'present' ? before.copy.document.annotations : {};
  const shown = spec.holderIdentity;
  return {
    copy,
    uid: present?.uid,
    deleting: present?.deleting ?? false,
    garbage,
    policy: policy === old[ANNOTATION.policy] ? before?.policy : policy && JSON.parse(policy),
    holders,
    waiters,
    pendingToken,
    lastIdentity,
    foreign: shown && !holders.some(({ identity }) => identity === shown) ? shown : undefined,
    data: annotations[ANNOTATION.data] ?? '{}',
    revoked: annotations[ANNOTATION.revoke]?.split(',') ?? [],
    successor: annotations[ANNOTATION.successor],
  };
}

export function isTaken({ holders, foreign }: Snapshot): boolean {
  return holders.length > 0 || foreign !== undefined;
}

export function describe(record: Snapshot): string {
  const { copy, holders, waiters, foreign, successor, revoked, data } = record;
  if (copy.kind === 'absent') return `v${copy.version} gone`;
  const show = (entry: Entry & Partial<Holder>) =>
    `${entry.tombstone ? 'delay' : entry.value}${entry.mode === 'shared' ? '(shared)' : ''}` +
    `${entry.token ? `#${entry.token}` : ''}~${entry.beat}` +
    (entry.shards ? JSON.stringify(entry.shards).replaceAll('"', '') : '') +
    (entry.doubt ? `(doubted by ${entry.doubt.incarnation})` : '') +
    (entry.draining ? '(draining)' : '') +
    (entry.witnessed
      ? `{${(entry.witnessed.quorum ?? entry.witnessed.witnesses).map((one) => one.identity || one.incarnation).join()}}`
      : '');
  return [
    `v${copy.version} [${holders.map(show).join(' ')}] <- [${waiters.map(show).join(' ')}]`,
    foreign && `foreign=${foreign}`,
    record.deleting && 'deleting',
    record.garbage && 'garbage',
    revoked.length > 0 && `revoke=${revoked.join()}`,
    successor && `successor=${successor}`,
    data !== '{}' && data,
  ]
    .filter(Boolean)
    .join(' ');
}
