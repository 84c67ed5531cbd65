// Which entries `revoke --force` removes, and what that risks.
import type { Holder, LockRecord } from '../../lock/record.ts';
import { UsageError } from '../flags.ts';
import { answersTo, identities, nameOf } from './revoke.ts';

/** One entry, as it is recognised in a later version of the record. */
export interface Target {
  readonly identity: string;
  /** A foreign holder has no entry. */
  readonly entry?: Holder;
}

function targetsIn({ foreign, state }: LockRecord): Target[] {
  const targets = state.holders.map((entry) => ({ identity: entry.identity, entry }));
  return foreign ? [{ identity: foreign.identity }, ...targets] : targets;
}

/** A holder, or the lock delay after it, has one permit together with its minimum hold. */
function permitOf({ entry }: Target): string | undefined {
  return entry?.of ?? entry?.id;
}

/** One target for each permit. A minimum hold stands for its permit only when it is alone. */
function holdsAmong(targets: readonly Target[]): Target[] {
  const permits = new Set(targets.filter(({ entry }) => !entry?.minHold).map(permitOf));
  return targets.filter((target) => !target.entry?.minHold || !permits.has(permitOf(target)));
}

function namesOf(targets: readonly Target[]): string {
  return identities(targets.map((target) => target.entry ?? target));
}

/** The holds that `--holder` names. Throws if they may belong to more than one process or owner. */
function named(name: string, record: LockRecord, holds: Target[], holder: string): Target[] {
  const matches = holds.filter((hold) => answersTo(holder, hold.entry ?? hold));
  if (matches.length === 0) {
    throw new UsageError(`${holder} doesn't hold ${name}. Holding: ${namesOf(holds)}.`);
  }
  // A durable hold is meant to outlast whoever asked for it, so that identity is the last resort.
  const exact = matches.filter(({ entry }) => !entry?.durable || entry.owner === holder);
  if (exact.length === 0) {
    if (matches.length === 1) return matches;
    throw new UsageError(
      `${holder} has asked for ${matches.length} durable holds of ${name}. Name the owner that is ` +
        `gone with --holder. Holding: ${namesOf(matches)}.`,
    );
  }
  // A pod that was replaced under the same name may hold beside its dead predecessor.
  const processes = new Set(exact.map(({ entry }) => entry?.incarnation));
  const wereAsked = exact.every(
    ({ entry }) => !entry || entry.durable || record.revokedTokens.includes(entry.token),
  );
  if (processes.size === 1 || wereAsked) return exact;
  throw new UsageError(
    `${processes.size} processes hold ${name} as ${holder}, and one may be alive. Run this ` +
      'without --force first, and force out those that have not let go after yieldGraceSeconds.',
  );
}

/** The entries to remove. Throws if it isn't clear whom the person vouches for. */
export function choose(name: string, record: LockRecord, holder: string | undefined): Target[] {
  const targets = targetsIn(record);
  const holds = holdsAmong(targets);
  if (holder === undefined && holds.length > 1) {
    throw new UsageError(
      `${name} has ${holds.length} holders. Name the one that is gone with --holder. ` +
        `Holding: ${namesOf(holds)}.`,
    );
  }
  const chosen = holder === undefined ? holds : named(name, record, holds, holder);
  const permits = new Set(chosen.map(permitOf));
  return targets.filter((target) => permits.has(permitOf(target)));
}

/** Those of `targets` that `record` still has. */
export function remaining(record: LockRecord, targets: readonly Target[]): Target[] {
  const isSame = (a: Target, b: Target): boolean =>
    a.identity === b.identity && a.entry?.id === b.entry?.id && a.entry?.token === b.entry?.token;
  return targetsIn(record).filter((now) => targets.some((target) => isSame(now, target)));
}

export function describe(targets: readonly Target[]): string {
  const names = targets.map(({ identity, entry }) => {
    if (entry?.minHold) return 'the minimum hold';
    return entry?.tombstone ? 'the lock delay' : nameOf(entry ?? { identity });
  });
  return [...new Set(names)].join(' and ');
}

function riskOf(name: string, { identity, entry }: Target): string {
  if (entry?.minHold) {
    return `${name} is granted again before its minimum hold is over, so a job may run twice in one period.`;
  }
  if (entry?.tombstone) {
    return `the last holder's writes may still land after the next holder of ${name} has started.`;
  }
  const risk = entry?.durable
    ? `if ${nameOf(entry)} is still at work, ${name} has two holders, and nothing tells that owner.`
    : `if ${identity} is still running, ${name} has two holders until it notices.`;
  return `${risk} Only a resource that checks fencing tokens is safe from that.`;
}

export function risksOf(name: string, targets: readonly Target[]): Set<string> {
  return new Set(targets.map((target) => riskOf(name, target)));
}
