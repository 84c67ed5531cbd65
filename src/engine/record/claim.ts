import type { DurableTerms } from '../../lock/durable.ts';
import {
  type Applicant,
  type Entry,
  type Holder,
  PENDING_TOKEN,
  type Vote,
  shortLeaseMs,
} from '../../lock/entry.ts';
import { type Account, type Ending, shortened } from '../../lock/history.ts';
import type { LockRecord } from '../../lock/record.ts';
import { lockDelayMs } from '../../lock/timing.ts';
import { type LockError, lost } from '../../protocol/errors.ts';
import type { Data, DataPatch, Mode, Queued, Reason } from '../../protocol/wire.ts';
import { soonest } from '../alarm.ts';
import type { Self } from '../context.ts';
import { AttachedLease } from '../liveness/attached.ts';
import { isPolicyFresh } from '../liveness/key.ts';
import { type Departure, PromisedWindows } from '../liveness/promised-windows.ts';
import { Validity, type View, peerIn } from '../liveness/validity.ts';
import type { Address } from '../store.ts';
import { MemberShards } from './member-shards.ts';
import type { Outbox } from './outbox.ts';
import { Patches } from './patches.ts';
import { type Place, Wait } from './wait.ts';

export type ClaimKind =
  | {
      readonly kind: 'hold';
      readonly lockDelay?: true | undefined;
      readonly guard?: true | undefined;
      readonly owner?: string | undefined;
      readonly candidate?: true | undefined;
    }
  /** The app polls, so nobody listens for `yield` and a grace period would be wasted. */
  | { readonly kind: 'standing' }
  | { readonly kind: 'member' }
  /** It ends with its grant, instead of becoming `held`. */
  | ({ readonly kind: 'durable'; readonly minHoldMs: number | undefined } & DurableTerms);

export type ClaimSpec = Address &
  ClaimKind & {
    readonly mode: Mode;
    readonly priority: number;
    readonly value: string | undefined;
    /** The place in the queue that an earlier claim of the same request had. */
    readonly place: Place | undefined;
  };

/** A durable hold, as the write that gave or renewed it left it. */
export interface DurableGrant {
  readonly holder: Holder;
  readonly data: Data;
  /** The end of rule 1's window. */
  readonly deadline: number;
}

/** A request to give the lock up, and the end of the grace period for doing so. */
export interface Yield {
  readonly reason: Reason;
  readonly endsAt: number;
  /** Why, in the words of whoever revoked the hold. */
  readonly detail?: string | undefined;
}

/** How a wait has ended, if no hold follows it here. */
export type Outcome =
  | { readonly kind: 'refused'; readonly error: LockError }
  | { readonly kind: 'durable'; readonly grant: DurableGrant };

/** Is called after each step that has news of the claim. */
export type ClaimUser = (claim: Claim) => void;

interface Grant {
  readonly token: string;
  readonly at: number;
  /** The `epoch` of the policy's source. */
  readonly epoch: string;
}

interface End {
  readonly reason: Reason;
  readonly at: number;
  readonly outcome?: Outcome | undefined;
}

/** One entry of this participant in one record, from the request until the entry is taken out. */
export class Claim {
  readonly spec: ClaimSpec;
  /** Calls up to this number were sent before the claim was made. */
  readonly afterCall: number;
  readonly wait: Wait;
  readonly validity: Validity;
  readonly patches: Patches;
  readonly windows = new PromisedWindows<ClaimUser>();
  /** Only a member of a group has it. */
  readonly member: MemberShards | undefined;
  entryId: string;
  /** The newest record that it has seen. */
  record: LockRecord | undefined;
  yielding: Yield | undefined;
  /** Of the command that ran under it, for the history. */
  exitCode: number | undefined;
  /** For a vote, the claim across clusters, whose hold is the one that the history tells of. */
  whole: Claim | undefined;
  /** A minimum hold that the record has yet to show, and the first beat that starts it. */
  minHold: { readonly durationMs: number; readonly beat: number } | undefined;
  /** What its entry should say, if it is a vote for a lock across clusters. Wake the driver after a change. */
  vote: Vote | undefined;

  readonly #self: Self;
  readonly #outbox: Outbox<Claim>;
  #grant: Grant | undefined;
  #firstBeat = 0;
  #end: End | undefined;

  constructor(
    self: Self,
    outbox: Outbox<Claim>,
    spec: ClaimSpec,
    mayQueue: boolean,
    afterCall: number,
  ) {
    this.#self = self;
    this.#outbox = outbox;
    this.spec = spec;
    this.afterCall = afterCall;
    this.wait = new Wait(mayQueue, spec.place);
    this.validity = new Validity(self);
    this.patches = new Patches(outbox);
    if (spec.kind === 'member') this.member = new MemberShards(() => outbox.tell(this, 'shards'));
    this.entryId = self.random.id();
  }

  /** `ending` is final. The entry stays until the promised windows have ended, and grants nothing. */
  get phase(): 'waiting' | 'held' | 'ending' {
    return this.#end ? 'ending' : this.#grant ? 'held' : 'waiting';
  }

  get token(): string {
    return this.#grant?.token ?? '';
  }

  get grantedAt(): number {
    return this.#grant?.at ?? Infinity;
  }

  /** The end of rule 1's window. */
  get deadline(): number {
    return this.validity.deadline;
  }

  get outcome(): Outcome | undefined {
    return this.#end?.outcome;
  }

  /** An ending claim must be kept until then. Otherwise its entry would go with no lock delay. */
  get keptUntil(): number {
    const { endAt, abandoned } = this.windows;
    if (!abandoned) return endAt;
    const entry = { lockDelay: this.#lockDelay, durationMs: this.validity.durationMs };
    return Math.max(endAt, this.#end?.at ?? Infinity) + lockDelayMs(this.record?.policy, entry);
  }

  /** How its hold ended, for the history, unless no app was ever told of it. */
  get ending(): Ending | undefined {
    const { any, endedBy, abandoned } = this.windows;
    // A claim that ends by itself is written out before its hold has left it.
    const reason = any ? (endedBy ?? this.#end?.reason) : undefined;
    if (reason !== 'released') return reason;
    return this.yielding?.reason ?? (abandoned ? 'closed' : reason);
  }

  /** When its app could act, for the history. `offsetMs` turns this clock into the wall clock. */
  account(offsetMs: number): Account | undefined {
    const whole = this.whole?.account(offsetMs);
    if (whole || !this.#grant || !this.#end) return whole;
    const endAt = Math.max(this.windows.endAt, Math.min(this.#end.at, this.deadline));
    const fromAt = Math.min((this.whole ?? this).grantedAt, endAt);
    const [fromMs, toMs] = [fromAt, endAt].map((at) => Math.round(at + offsetMs));
    return { fromMs, toMs, exitCode: this.exitCode };
  }

  /** When a step next has something to do for it. */
  wakeAt(now: number): number {
    if (this.#end) return soonest(now, this.windows.endAt, this.keptUntil);
    const { deadline, renewAt, witnessed } = this.validity;
    const roundAt = witnessed?.promises.nextRoundAt ?? Infinity;
    const yieldAt = this.yielding?.endsAt ?? this.#holdLimitAt;
    return soonest(now, deadline, renewAt, roundAt, yieldAt, this.member?.wakeAt(now) ?? Infinity);
  }

  /** The request to yield that is in force at `now`, even if the timer for it has yet to fire. */
  yieldAt(now: number): Yield | undefined {
    if (this.yielding || now < this.#holdLimitAt) return this.yielding;
    return { reason: 'max-hold', endsAt: now + this.#yieldGraceMs };
  }

  /** No window that is promised at `now` may end later than this. */
  validUntil(now: number): number {
    if (this.phase !== 'held') return -Infinity;
    return Math.min(this.deadline, this.yieldAt(now)?.endsAt ?? Infinity);
  }

  /** Whether it holds at `now`. Every answer asks this, because a timer may be late. */
  stands(now: number): boolean {
    return now < this.validUntil(now);
  }

  /** Why it has ended by `now`, if it has. */
  endReason(now: number): Reason | undefined {
    if (this.phase !== 'held' || this.stands(now)) return this.#end?.reason;
    const yielding = this.yieldAt(now);
    if (yielding && yielding.endsAt <= this.deadline) return yielding.reason;
    return this.record?.deleting ? 'deleted' : 'expired';
  }

  /** The entry with which it joins the queue of `record`. */
  applicant(record: LockRecord): Applicant {
    const { identity, incarnation, pod } = this.#self;
    const { spec, wait } = this;
    const durationMs = Math.round(1000 * record.policy.leaseDurationSeconds);
    return {
      id: this.entryId,
      identity,
      incarnation,
      pod,
      peer: peerIn(this.#self, record, spec),
      standing: spec.kind === 'standing' || undefined,
      owner: spec.kind === 'durable' ? spec.owner : undefined,
      heldFor: spec.kind === 'hold' ? spec.owner && shortened(spec.owner) : undefined,
      member: spec.kind === 'member' || undefined,
      lockDelay: this.#lockDelay,
      guard: spec.kind === 'hold' ? spec.guard : undefined,
      vote: this.vote,
      candidate: spec.kind === 'hold' ? spec.candidate : undefined,
      ...wait.place,
      beat: this.validity.beats.next,
      durationMs,
      graceMs: Math.min(wait.graceMs, durationMs),
      mode: spec.mode,
      priority: spec.priority,
      value: spec.value,
    };
  }

  /** Ends the claim when its last user has left. */
  leave(user: ClaimUser, how: Departure, now: number, reason?: Reason): void {
    this.windows.close(user, how, reason);
    if (this.windows.users.length > 0) return;
    // An app that dies ends all its waits at once, and one step should take them all.
    if (this.#end || this.#grant) this.end('released', now);
    else this.#finish({ reason: 'released', at: now }, 'soon');
  }

  allowQueueing(mayQueue: boolean): void {
    if (this.wait.mayQueue === mayQueue) return;
    this.wait.mayQueue = mayQueue;
    this.#outbox.wake();
  }

  /** Starts the grace period, or shortens the one that runs. */
  askToYield(reason: Reason, now: number, graceMs: number = this.#yieldGraceMs): void {
    const endsAt = now + (this.spec.kind === 'standing' ? 0 : graceMs);
    if (!this.stands(now) || (this.yieldAt(now)?.endsAt ?? Infinity) <= endsAt) return;
    const entry = this.record?.state.holders.find(({ id }) => id === this.entryId);
    this.yielding = { reason, endsAt, detail: entry?.revokeReason };
    this.#outbox.tell(this, 'yield');
  }

  /** Resolves once the record shows the change of data. */
  patch(patch: DataPatch): Promise<void> {
    this.#outbox.wake();
    return new Promise((resolve, reject) =>
      this.patches.add(patch, (error) => (error ? reject(error) : resolve())),
    );
  }

  /** Asks for a minimum hold from now. `minHold` is unset again once the record shows it. */
  startMinHold(durationMs: number): void {
    const longestMs = Math.max(durationMs, this.minHold?.durationMs ?? 0);
    this.minHold = { durationMs: longestMs, beat: this.validity.beats.next };
    this.#outbox.wake();
  }

  announce(queued: Queued): void {
    this.wait.queued = queued;
    this.#outbox.tell(this, 'queued');
  }

  fail(error: LockError, now: number): void {
    this.end('unknown', now, { kind: 'refused', error });
  }

  end(reason: Reason, now: number, outcome?: Outcome): void {
    if (this.#end) this.#outbox.wake();
    else this.#finish({ reason, at: now, outcome });
  }

  /** See `Validity.sending`. */
  sending(now: number, version: bigint | undefined): void {
    this.patches.sending(this.validity.beats.next, version === undefined ? 'carried' : 'written');
    this.validity.sending(now, version);
  }

  /** Acts on the time. It must run before `observe`, so that a renewal can't undo a lapse. */
  advance(now: number): void {
    if (this.phase !== 'held') return;
    if (!this.yielding && now >= this.#holdLimitAt && now < this.deadline) {
      this.yielding = this.yieldAt(now);
      this.#outbox.tell(this, 'yield');
    }
    const reason = this.endReason(now);
    if (reason) this.end(reason, now);
  }

  /** Takes in the newest record, in which its entry is a holder, a waiter or missing. */
  observe(view: View, epoch: string, holder: Holder | undefined, waiter: Entry | undefined): void {
    const { record, now } = view;
    this.record = record;
    if (this.phase === 'waiting') {
      this.wait.observe(holder ?? waiter);
      this.validity.renewAt = Infinity;
      if (holder) this.#start(view, epoch, holder);
    } else if (this.phase === 'held') {
      if (epoch !== this.#grant?.epoch) this.end('deleted', now);
      else if (holder?.token !== this.token || record.foreign) this.end('removed', now);
      else if (this.validity.attached?.heartbeat.ended) this.end('removed', now);
      else if (this.#extend(view, holder)) this.#outbox.tell(this, 'renewed');
    }
  }

  protected grant(token: string, epoch: string, now: number): void {
    this.#grant = { token, at: now, epoch };
    this.wait.place = undefined;
    this.#outbox.tell(this, 'granted');
  }

  get #lockDelay(): true | undefined {
    return this.spec.kind === 'hold' ? this.spec.lockDelay : undefined;
  }

  get #holdLimitAt(): number {
    // `maxHoldSeconds` counts from the app's grant, and a vote may be much older.
    if (this.vote) return Infinity;
    return this.grantedAt + 1000 * (this.record?.policy.maxHoldSeconds ?? Infinity);
  }

  get #yieldGraceMs(): number {
    return this.spec.kind === 'standing' ? 0 : 1000 * (this.record?.policy.yieldGraceSeconds ?? 0);
  }

  #finish(end: End, when?: 'soon'): void {
    this.#end = end;
    this.patches.fail(() => lost(end.reason));
    this.#outbox.tell(this, 'ended', when);
  }

  /** The record has promoted its entry. The hold starts if enough of the window is left. */
  #start(view: View, epoch: string, holder: Holder): void {
    const { record, policyReadAt, now } = view;
    const isFresh = isPolicyFresh(policyReadAt, shortLeaseMs(holder), now);
    const heartbeat = view.link?.heartbeat;
    const isOwn = heartbeat?.terms.attached.entry === holder.attached?.entry;
    // Nobody else would remove an attached entry that waits for its hold to start.
    const isStranded = holder.attached && !(isFresh && isOwn && heartbeat?.isFresh(now));
    if (record.foreign || record.deleting || isStranded || holder.token === PENDING_TOKEN) {
      this.#requeue();
    } else if (this.spec.kind === 'durable' || !isFresh) {
      // A durable hold starts with a write of its own, and a key's with the next read of its lock.
    } else if (this.validity.mayStart(holder, now) && record.spec.holderIdentity) {
      this.grant(holder.token, epoch, now);
      this.#firstBeat = holder.beat;
      if (holder.attached && heartbeat) this.validity.attached = new AttachedLease(heartbeat);
      this.#extend(view, holder);
    } else if (this.wait.startsLate(holder) && record.state.waiters.length > 0) {
      this.wait.place = undefined;
      this.#requeue();
    } else {
      this.validity.renewAt = -Infinity;
    }
  }

  /** It joins again under a new id, so that the removal of the old entry can't undercut a grant. */
  #requeue(): void {
    this.entryId = this.#self.random.id();
    this.wait.restart();
  }

  #extend(view: View, holder: Holder): boolean {
    this.patches.landed(holder.beat);
    this.member?.observe(view.record, holder);
    if (this.minHold && holder.beat >= this.minHold.beat) {
      this.minHold = undefined;
      this.#outbox.tell(this, 'min-hold');
    }
    const moved = this.validity.extend(view, holder);
    if (this.vote && JSON.stringify(this.vote) !== JSON.stringify(holder.vote)) {
      this.validity.renewAt = -Infinity;
    }
    // Others can't work out the token of a Lease that has changed, so it is stored at once.
    const isHidden =
      view.record.unstoredToken === this.token && view.copy?.version !== BigInt(this.token) + 1n;
    if (isHidden && holder.beat === this.#firstBeat) this.validity.renewAt = -Infinity;
    return moved;
  }
}
