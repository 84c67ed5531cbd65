import { yieldDemands } from '../lock/demands.ts';
import { describeHolders, waitersInOrder } from '../lock/describe.ts';
import type { Entry, LockRecord } from '../lock/record.ts';
import type { LockError } from '../protocol/errors.ts';
import type { Agenda } from './alarm.ts';
import { type Pace, UNHURRIED, renewalPace, toLockError } from './backoff.ts';
import type { Claim } from './claim.ts';
import type { Governor } from './governor.ts';
import type { Replica } from './replica.ts';

/** An API server that has just started refuses everyone for a moment. A waiter outlasts that. */
const REFUSALS_FOR_A_WAITER = 8;

/** After this many failed writes, a change of data is reported as unavailable. */
const FAILURES_FOR_A_PATCH = 3;

function byId<T extends Entry>(entries: readonly T[]): Map<string, T> {
  return new Map(entries.map((entry) => [entry.id, entry]));
}

/** One participant's claims on one record, in the order of asking. */
export class Claims {
  readonly all = new Set<Claim>();

  some(test: (claim: Claim) => boolean): boolean {
    for (const claim of this.all) if (test(claim)) return true;
    return false;
  }

  /** Calls are hurried by the shortest window that is at stake. */
  pace(): Pace {
    let shortestMs = Infinity;
    for (const { phase, durationMs } of this.all) {
      if (phase === 'held') shortestMs = Math.min(shortestMs, durationMs);
    }
    return shortestMs === Infinity ? UNHURRIED : renewalPace(shortestMs);
  }

  /** Grants, extends and ends claims by the newest record, if it is readable, and by the clock. */
  update(record: LockRecord | undefined, governor: Governor, agenda: Agenda): void {
    if (record) this.#observe(record, governor);
    for (const claim of this.all) {
      if (claim.stands(agenda.now)) {
        agenda.due(claim.reviewAt);
      } else if (!record && claim.phase === 'ending') {
        // With no readable record there is nothing to take out. A late copy shows an orphan.
        claim.answerFreed();
        if (agenda.due(claim.keptUntil)) this.forget(claim);
      }
    }
  }

  /** Tells those who must wait, once. A `blocked` one that has no entry stands behind all that do. */
  announce(record: LockRecord, blocked?: ReadonlySet<Claim>): void {
    let order: string[] | undefined;
    let unrecorded = 0;
    for (const claim of this.all) {
      if (claim.phase !== 'waiting' || !claim.mayQueue) continue;
      if (!claim.recorded) unrecorded += 1;
      if (claim.announced || !(claim.recorded || blocked?.has(claim))) continue;
      order ??= waitersInOrder(record).map((waiter) => waiter.id);
      const { recorded, entryId } = claim;
      const position = recorded ? order.indexOf(entryId) + 1 : order.length + unrecorded;
      if (position > 0) claim.announce({ position, holders: describeHolders(record), recorded });
    }
  }

  /**
   * Ends the waits that can't succeed: those that the store refuses, and those that a view which
   * is newer than their asking shows to be `refusal`'s case. Returns whether such a view is missing.
   */
  turnAway(refusal: LockError | undefined, replica: Replica): boolean {
    const refused = [replica.writes, replica.reads].find(
      ({ last }) => last && last.code !== 'unavailable',
    );
    let unsure = false;
    for (const claim of this.all) {
      if (claim.phase !== 'waiting') continue;
      if (refusal && replica.confirmed.number > claim.afterCall) {
        claim.fail(refusal);
      } else if (refused?.last && refused.lastCall > claim.afterCall) {
        const outlasts = claim.recorded && refused.failures < REFUSALS_FOR_A_WAITER;
        if (!outlasts) claim.fail(toLockError(refused.last));
      } else if (refusal) {
        unsure = true;
      }
    }
    return unsure;
  }

  /** Lets go of callers who wait for a write, when none can be made for now. */
  giveUpOnWrites(error: () => LockError, failures: number): void {
    for (const claim of this.all) {
      if (failures >= FAILURES_FOR_A_PATCH) claim.patches.fail(error);
      claim.answerFreed();
    }
  }

  forget(claim: Claim): void {
    this.all.delete(claim);
    claim.answerFreed();
  }

  #observe(record: LockRecord, governor: Governor): void {
    const holders = byId(record.state.holders);
    const waiters = byId(record.state.waiters);
    let demands: ReturnType<typeof yieldDemands> | undefined;
    for (const claim of this.all) {
      const { entryId } = claim;
      const holder = holders.get(entryId);
      claim.observe(record, holder, waiters.get(entryId), governor, () =>
        (demands ??= yieldDemands(record)).get(entryId),
      );
      if (claim.phase === 'ending' && !holder) this.forget(claim);
    }
  }
}
