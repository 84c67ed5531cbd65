import type { Applicant } from '../lock/draft.ts';
import type { Entry, Holder, LockRecord } from '../lock/record.ts';
import { FIRST_GRACE_MS, renewalIntervalMs, startingWindowMs, windowMs } from '../lock/timing.ts';
import { type LockError, lost } from '../protocol/errors.ts';
import type { Data, DataPatch, Mode, Queued, Reason } from '../protocol/wire.ts';
import { Beats } from './beats.ts';
import type { Context } from './context.ts';
import type { Governor } from './governor.ts';
import { Patches } from './patches.ts';
import type { Address } from './store.ts';

export interface ClaimSpec extends Address {
  readonly mode: Mode;
  readonly priority: number;
  readonly value: string | undefined;
  /** Nobody listens for `yield`, so there is no point in a grace period. */
  readonly graceless: boolean;
}

export type ClaimEvent =
  | { readonly type: 'queued'; readonly queued: Queued }
  | { readonly type: 'granted' | 'renewed' | 'yield' }
  | { readonly type: 'lost'; readonly reason: Reason }
  | { readonly type: 'failed'; readonly error: LockError };

/** On `lost` and `failed`, a user must `leave` before it returns. */
export type ClaimUser = (event: ClaimEvent, claim: Claim) => void;

/** How a user that gave windows to the app is done with them. */
export interface Exit {
  /** The app may act until then, so the entry must stay. */
  readonly windowsEndAt: number;
  /** The app released it in so many words, which spares the lock delay. */
  readonly released: boolean;
}

/**
 * After so many beats that came back too late to start on, it goes to the back of the queue. Its
 * renewals keep rule 2 away, so one slow sidecar could otherwise block the lock for all.
 */
const LATE_STARTS = 3;

/** One entry of this participant in one record, from asking until it is taken out. */
export class Claim {
  readonly spec: ClaimSpec;
  readonly createdAt: number;
  /** Calls up to this number were sent before it asked. */
  readonly afterCall: number;
  /** `ending` is final: the entry stays until `freeAt`, and nothing is granted from it again. */
  phase: 'waiting' | 'held' | 'ending' = 'waiting';
  entryId: string;
  /** False for a try. */
  mayQueue = true;
  /** The last record had its entry. */
  recorded = false;
  /** Where it stands in the queue, and comes back to if its entry is taken out. */
  place: Pick<Entry, 'ticket' | 'requestTime'> | undefined;
  announced = false;
  token = '';
  data: Data = {};
  durationMs = 0;
  grantedAt = Infinity;
  /** The end of rule 1's window. */
  deadline = -Infinity;
  renewAt = Infinity;
  yielding: { readonly reason: Reason; readonly endsAt: number } | undefined;
  freeAt = -Infinity;
  /** Some hold of it ended without a release. */
  abandoned = false;
  readonly patches = new Patches();

  readonly #context: Context;
  readonly #wake: (claim: Claim) => void;
  readonly #users = new Set<ClaimUser>();
  readonly #awaitingFreedom: (() => void)[] = [];
  readonly #beats = new Beats();
  #lateStarts = 0;
  #seenBeat = 0;
  #graceMs = FIRST_GRACE_MS;
  #yieldGraceMs = 0;
  #maxHoldMs = Infinity;
  #lockDelayMs = 0;
  #delayEndsAt = -Infinity;
  #epoch = '';
  #deleting = false;

  constructor(context: Context, spec: ClaimSpec, afterCall: number, wake: (claim: Claim) => void) {
    this.#context = context;
    this.spec = spec;
    this.afterCall = afterCall;
    this.#wake = wake;
    this.entryId = context.random.id();
    this.createdAt = context.clock.now();
  }

  get nextBeat(): number {
    return this.#beats.next;
  }

  /** No window that is given from now on may end later. */
  get validUntil(): number {
    return Math.min(this.deadline, this.yielding?.endsAt ?? Infinity);
  }

  /** When `stands` next has something to do. */
  get reviewAt(): number {
    return Math.min(this.validUntil, this.yielding ? Infinity : this.grantedAt + this.#maxHoldMs);
  }

  /** Forgotten any sooner, its entry would go as an orphan does: with no lock delay. */
  get keptUntil(): number {
    return Math.max(this.freeAt, this.#delayEndsAt);
  }

  use(user: ClaimUser): void {
    this.#users.add(user);
  }

  /** The entry goes when its last user has left, and all their windows have ended. */
  leave(user: ClaimUser, exit?: Exit): void {
    if (!this.#users.delete(user)) return;
    if (exit) {
      this.freeAt = Math.max(this.freeAt, exit.windowsEndAt);
      this.abandoned ||= !exit.released;
    }
    if (this.abandoned) {
      this.#delayEndsAt = Math.max(this.freeAt, this.#context.clock.now()) + this.#lockDelayMs;
    }
    if (this.#users.size > 0) return;
    this.phase = 'ending';
    this.patches.fail(() => lost('released'));
    this.#wake(this);
  }

  /** Resolves once its entry is out, or can't be taken out for now. */
  freed(): Promise<void> {
    return new Promise((resolve) => this.#awaitingFreedom.push(resolve));
  }

  answerFreed(): void {
    for (const resolve of this.#awaitingFreedom.splice(0)) resolve();
  }

  allowQueueing(mayQueue: boolean): void {
    if (this.mayQueue === mayQueue) return;
    this.mayQueue = mayQueue;
    this.#wake(this);
  }

  applicant(record: LockRecord): Applicant {
    const { identity, incarnation, pod } = this.#context;
    const { mode, priority, value } = this.spec;
    const durationMs = Math.round(1000 * record.policy.leaseDurationSeconds);
    const graceMs = Math.min(this.#graceMs, durationMs);
    const who = { id: this.entryId, identity, incarnation, pod, ...this.place };
    return { ...who, beat: this.nextBeat, durationMs, graceMs, mode, priority, value };
  }

  /** Call before the write that carries `nextBeat` is sent, never after. */
  sending(now: number): void {
    this.patches.sending(this.#beats.next);
    this.#beats.sending(now);
  }

  /** Acts on whatever time is up. Every answer asks this first: a timer may be late. */
  stands(now: number): boolean {
    if (this.phase === 'held' && now >= this.validUntil) {
      const { yielding } = this;
      if (yielding && yielding.endsAt <= this.deadline) this.#lose(yielding.reason);
      else this.#lose(this.#deleting ? 'deleted' : 'expired');
    } else if (this.phase === 'held' && now >= this.reviewAt) {
      this.#yield('max-hold', this.#yieldGraceMs, now);
    }
    return this.phase === 'held';
  }

  /** Takes in the newest record, in which its entry is `holder`, `waiter` or neither. */
  observe(
    record: LockRecord,
    holder: Holder | undefined,
    waiter: Entry | undefined,
    governor: Governor,
    demand: () => Reason | undefined,
  ): void {
    const now = this.#context.clock.now();
    this.#yieldGraceMs = this.spec.graceless ? 0 : 1000 * record.policy.yieldGraceSeconds;
    this.#maxHoldMs = 1000 * (record.policy.maxHoldSeconds ?? Infinity);
    this.#lockDelayMs = 1000 * record.policy.lockDelaySeconds;
    this.#deleting = record.deleting;
    if (this.stands(now)) {
      if (governor.epoch !== this.#epoch) this.#lose('deleted');
      else if (!holder || record.foreign) this.#lose('removed');
      else this.#carryOn(record, holder, governor, demand);
    } else if (this.phase === 'waiting') {
      this.#track(holder ?? waiter);
      this.renewAt = Infinity;
      if (holder) this.#start(record, holder, governor, now);
      this.#obey(demand);
    }
  }

  announce(queued: Queued): void {
    this.announced = true;
    this.#tell({ type: 'queued', queued });
  }

  /** Starts the grace period, or shortens the one that runs. */
  askToYield(reason: Reason, graceMs: number = this.#yieldGraceMs): void {
    const now = this.#context.clock.now();
    if (this.stands(now)) this.#yield(reason, graceMs, now);
  }

  /** Its record is out of reach for good: a hold is lost, and a wait starts over. */
  cutOff(): void {
    if (this.phase !== 'ending') this.#lose('removed');
  }

  fail(error: LockError): void {
    this.phase = 'ending';
    this.#tell({ type: 'failed', error });
  }

  patch(patch: DataPatch): Promise<void> {
    this.#wake(this);
    return this.patches.add(patch);
  }

  #obey(demand: () => Reason | undefined): void {
    const reason = this.phase === 'held' && !this.yielding ? demand() : undefined;
    if (reason) this.askToYield(reason);
  }

  #yield(reason: Reason, graceMs: number, now: number): void {
    const endsAt = now + (this.spec.graceless ? 0 : graceMs);
    if (this.yielding && this.yielding.endsAt <= endsAt) return;
    this.yielding = { reason, endsAt };
    this.#tell({ type: 'yield' });
    this.stands(now);
    this.#wake(this);
  }

  #track(entry: Entry | undefined): void {
    if (entry) this.place = { ticket: entry.ticket, requestTime: entry.requestTime };
    // It was taken for dead, so it comes back with more time to answer.
    else if (this.recorded && this.mayQueue) this.#graceMs *= 2;
    this.recorded = entry !== undefined;
  }

  #start(record: LockRecord, holder: Holder, governor: Governor, now: number): void {
    if (record.foreign || record.deleting) {
      this.#requeue();
      return;
    }
    const { durationMs } = holder;
    const leftMs = (since: number): number => since + windowMs(durationMs) - now;
    if (leftMs(governor.vouchedAt) < startingWindowMs(durationMs) / 2) return;
    const sentAt = this.#beats.sentAt(holder.beat);
    if (leftMs(sentAt) < startingWindowMs(durationMs) || !record.spec.holderIdentity) {
      if (holder.beat !== this.#seenBeat) this.#lateStarts += 1;
      this.#seenBeat = holder.beat;
      if (this.#lateStarts > LATE_STARTS && record.state.waiters.length > 0) {
        this.place = undefined;
        this.#requeue();
      } else {
        this.renewAt = -Infinity;
      }
      return;
    }
    this.phase = 'held';
    this.token = holder.token;
    this.durationMs = durationMs;
    this.grantedAt = now;
    this.#epoch = governor.epoch;
    this.data = record.data;
    this.#seenBeat = 0;
    this.#extend(record, holder, governor);
  }

  /** Under a new id, so that a write which takes the old entry out can never undercut a grant. */
  #requeue(): void {
    this.entryId = this.#context.random.id();
    this.recorded = false;
    this.#lateStarts = 0;
  }

  #carryOn(
    record: LockRecord,
    holder: Holder,
    governor: Governor,
    demand: () => Reason | undefined,
  ): void {
    this.data = record.data;
    this.patches.landed(holder.beat);
    // First, or the copy that asks it to yield could give it a window beyond the grace.
    this.#obey(demand);
    if (this.phase === 'held') this.#extend(record, holder, governor);
  }

  #extend(record: LockRecord, holder: Holder, governor: Governor): void {
    const before = this.deadline;
    const sentAt = this.#beats.sentAt(holder.beat);
    const since = Math.min(sentAt, governor.vouchedAt);
    this.deadline = Math.max(before, since + windowMs(this.durationMs));
    if (holder.beat !== this.#seenBeat) {
      this.#seenBeat = holder.beat;
      this.renewAt = sentAt + renewalIntervalMs(this.durationMs, this.#context.random.fraction());
    }
    // client-go takes a Lease with no holderIdentity at once, so it is put back at once.
    if (!record.spec.holderIdentity) this.renewAt = -Infinity;
    if (this.deadline > before) this.#tell({ type: before === -Infinity ? 'granted' : 'renewed' });
  }

  #lose(reason: Reason): void {
    this.phase = 'ending';
    this.patches.fail(() => lost(reason));
    this.#tell({ type: 'lost', reason });
  }

  #tell(event: ClaimEvent): void {
    // A copy, because a user may bring in another, which must not hear of what came before it.
    for (const user of Array.from(this.#users)) if (this.#users.has(user)) user(event, this);
  }
}
