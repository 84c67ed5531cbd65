// A durable hold stands until its owner releases it, and no process keeps it alive. Its request waits
// and is promoted as a plain entry that names the owner. A write of its own sidecar then makes it
// durable: the entry belongs to no incarnation, and its TTL is its lease duration. So rule 2 protects
// it from every sidecar, also from one that knows nothing of durable holds.
import { LIMITS } from '../protocol/limits.ts';
import type { BoundTo } from '../protocol/wire.ts';
import type { Entry, Holder, LockRecord } from './record.ts';
import type { Transaction } from './transaction.ts';

/** The lease duration of a hold with no TTL. In seconds it still fits the Lease's 32 bits. */
export const NO_TTL_MS = 10 * 365 * 24 * 3600 * 1000;

/**
 * A request learns from these that its owner has released, unless it misses many releases. Those of
 * the last write that made any are all kept.
 */
const REMEMBERED_WITHDRAWALS = 16;

export interface DurableTerms {
  readonly owner: string;
  /** The TTL, or `NO_TTL_MS`. */
  readonly durationMs: number;
  readonly boundTo: BoundTo | undefined;
}

export function hasTtl({ durationMs }: Pick<Entry, 'durationMs'>): boolean {
  return durationMs <= 1000 * LIMITS.seconds;
}

export function durableHoldOf(holders: readonly Holder[], owner: string): Holder | undefined {
  return holders.find((holder) => holder.durable && holder.owner === owner);
}

/**
 * Gives the owner its durable hold, and returns it: the one that it has, or else the promoted entry
 * `id`. Returns nothing if it has neither. The owner's other requests leave the record, because each
 * can now get this hold. Only the success of this very write gives the owner a window.
 */
export function grantDurable(
  transaction: Transaction,
  id: string,
  { owner, durationMs, boundTo }: DurableTerms,
): Holder | undefined {
  const standing = durableHoldOf(transaction.holders, owner);
  const base = standing ?? transaction.holders.find((holder) => holder.id === id);
  if (!base) return undefined;
  const { identity, ticket, graceMs, mode, priority, value, requestTime, token, acquireTime } =
    base;
  const hold: Holder = {
    ...(standing ?? { identity, ticket, graceMs, mode, priority, value, requestTime, owner }),
    // A request may return under its id, so a durable entry takes another. No observer can then
    // mistake its beat for one that it saw of an earlier hold.
    id: standing?.id ?? transaction.newId(),
    incarnation: '',
    beat: base.beat + 1,
    // A window that an earlier answer gave may still be open.
    durationMs: Math.max(durationMs, standing?.durationMs ?? 0),
    token,
    acquireTime,
    durable: {
      formerId: standing?.durable?.formerId ?? id,
      asks: standing && (standing.durable?.asks ?? 0) + 1,
      boundTo,
    },
  };
  transaction.replace(base.id, hold);
  for (const entry of entriesOf(transaction, owner)) {
    if (entry.id !== hold.id) transaction.release(entry.id);
  }
  return hold;
}

function entriesOf(
  { holders, waiters }: Pick<LockRecord['state'], 'holders' | 'waiters'>,
  owner: string,
): (Entry & Partial<Holder>)[] {
  return [...holders, ...waiters].filter((entry) => entry.owner === owner);
}

/** An entry as a release has seen it. */
export type ReleaseTarget = Pick<Holder, 'id' | 'durable'>;

/**
 * What a release is aimed at. Take it from one consistent read, and keep it for every attempt, so
 * that a retry frees neither the owner's next hold, nor one that the owner has been given again.
 */
export function releaseTargets(record: LockRecord, owner: string, token?: string): ReleaseTarget[] {
  return entriesOf(record.state, owner).filter(
    (entry) => token === undefined || (entry.durable && entry.token === token),
  );
}

function isTarget({ id, durable }: ReleaseTarget, targets: readonly ReleaseTarget[]): boolean {
  return targets.some(
    (target) =>
      (target.id === id || target.id === durable?.formerId) &&
      target.durable?.asks === durable?.asks,
  );
}

/** Carries out the releases. It always changes the record, so no earlier write can land later. */
export function releaseDurable(
  transaction: Transaction,
  releases: Iterable<{ readonly owner: string; readonly targets: readonly ReleaseTarget[] }>,
): void {
  const withdrawn: string[] = [];
  for (const { owner, targets } of releases) {
    for (const { id, durable } of entriesOf(transaction, owner)) {
      if (!isTarget({ id, durable }, targets)) continue;
      transaction.release(id, durable && 'released');
      withdrawn.push(durable?.formerId ?? id);
    }
    transaction.releases = (transaction.releases ?? 0) + 1;
  }
  if (withdrawn.length === 0) return;
  const kept = Math.max(REMEMBERED_WITHDRAWALS, withdrawn.length);
  transaction.withdrawn = [...(transaction.withdrawn ?? []), ...withdrawn].slice(-kept);
}
