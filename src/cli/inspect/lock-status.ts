import type { Decoded } from '../../lock/codec.ts';
import { describeHolders, describeWaiters } from '../../lock/describe.ts';
import type { HolderInfo, LockInfo } from '../../protocol/wire.ts';
import { age, printable, someOf, table } from '../terminal.ts';

export interface Label {
  readonly namespace: string;
  readonly name: string;
  readonly key?: string | undefined;
  /** In a list, where a key is known only by the SHA-256 in its Lease's name. */
  readonly keyHash?: string | undefined;
}

export type State = 'held' | 'overdue' | 'free' | 'suspended' | 'deleting';

interface Readable extends Label, LockInfo {
  readonly state: State;
  readonly holders: readonly (HolderInfo & { readonly revoked?: true })[];
  readonly successor?: string | undefined;
  readonly renewTime?: string | undefined;
}

/** What `-o json` prints: the sidecar's answer about a lock, and more. */
export type LockStatus =
  Readable | (Label & { readonly state: 'unreadable'; readonly detail: string });

/** `overdue` compares two machines' clocks, so it is a hint for people and decides nothing. */
export function lockStatus(label: Label, decoded: Decoded, nowMs: number): LockStatus {
  if (decoded.kind === 'unreadable') {
    return { ...label, state: 'unreadable', detail: decoded.detail };
  }
  const { record } = decoded;
  const { declared, policy, data, spec, successor } = record;
  const holders = describeHolders(record).map((holder) =>
    record.revokedTokens.includes(holder.token ?? '')
      ? { ...holder, revoked: true as const }
      : holder,
  );
  const silentMs = nowMs - Date.parse(spec.renewTime ?? '');
  const renews = holders.some(({ kind }) => kind !== 'lock-delay');
  let state: State = holders.length > 0 ? 'held' : 'free';
  if (policy.suspend) state = 'suspended';
  if (renews && silentMs > 1000 * (spec.leaseDurationSeconds ?? Infinity)) state = 'overdue';
  if (record.deleting) state = 'deleting';
  return {
    ...label,
    state,
    declared: declared || label.key !== undefined || label.keyHash !== undefined,
    policy,
    holders,
    waiters: describeWaiters(record),
    successor,
    renewTime: holders.length > 0 ? spec.renewTime : undefined,
    data,
  };
}

function holderName({ identity, kind }: HolderInfo): string {
  return kind === 'lock-delay' ? '(lock delay)' : identity;
}

export const LIST_HEADER = ['NAMESPACE', 'NAME', 'STATE', 'HOLDER', 'FOR', 'WAITING'];

export function listRow(status: LockStatus, nowMs: number): string[] {
  const name = status.keyHash ? `${status.name}[${status.keyHash.slice(0, 8)}]` : status.name;
  const start = [status.namespace, name, status.state];
  if (status.state === 'unreadable') return [...start, '-', '-', '-'];
  const { holders, waiters } = status;
  return [
    ...start,
    someOf(holders.map(holderName)) || '-',
    age(holders[0]?.acquireTime, nowMs),
    someOf(waiters.map(({ identity }) => identity)) || '-',
  ];
}

function policyLine({ policy, declared }: Readable): string {
  if (!declared) return 'not declared, so the defaults';
  const { order, permits, leaseDurationSeconds, maxHoldSeconds, keys } = policy;
  const parts = [
    order,
    permits === 1 ? '1 permit' : `${permits} permits`,
    `lease ${leaseDurationSeconds}s`,
    maxHoldSeconds && `at most ${maxHoldSeconds}s a hold`,
    keys && `keys in ${keys.store}`,
    policy.suspend && 'suspended',
  ];
  return parts.filter(Boolean).join(', ');
}

function holderNote({ kind, revoked }: Readable['holders'][number]): string {
  if (kind === 'foreign') return "doesn't use Leasehold";
  return revoked ? 'asked to yield' : '';
}

/** Leaves out the columns that are empty in every row, and the table if it has no rows. */
function section(header: string[], rows: string[][]): string[] {
  const used = (_cell: string, column: number): boolean => rows.some((row) => row[column]);
  return rows.length > 0 ? [table([header, ...rows].map((row) => row.filter(used)))] : [];
}

export function detail(status: LockStatus, nowMs: number): string {
  const key = status.key === undefined ? '' : `, key ${JSON.stringify(status.key)},`;
  const title = `${status.name}${key} in ${status.namespace}: ${status.state}`;
  if (status.state === 'unreadable') return printable(`${title} (${status.detail})`);
  const renewed = status.renewTime ? `, renewed ${age(status.renewTime, nowMs)} ago` : '';
  const holders = status.holders.map((holder) => [
    holderName(holder),
    holder.mode,
    age(holder.acquireTime, nowMs),
    holder.token ?? '',
    holder.value ?? '',
    holderNote(holder),
  ]);
  const waiters = status.waiters.map((waiter, index) => [
    waiter.identity,
    waiter.mode,
    age(waiter.requestTime, nowMs),
    status.policy.order === 'Priority' ? String(waiter.priority) : '',
    waiter.value ?? '',
    index === 0 && waiter.identity === status.successor ? 'next, by transfer' : '',
  ]);
  const data = Object.entries(status.data).map(([name, value]) => [name || '""', value || '""']);
  return [
    `${printable(title + renewed)}\n${printable(`Policy: ${policyLine(status)}`)}`,
    ...section(['HOLDER', 'MODE', 'FOR', 'TOKEN', 'VALUE', 'NOTE'], holders),
    ...section(['WAITER', 'MODE', 'FOR', 'PRIORITY', 'VALUE', 'NOTE'], waiters),
    ...section(['DATA', 'VALUE'], data),
  ].join('\n\n');
}
