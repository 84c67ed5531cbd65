import { waitersInOrder } from '../lock/describe.ts';
import type { LockRecord } from '../lock/record.ts';
import type { HolderClock } from '../lock/sightings.ts';
import { overdueMs } from '../lock/timing.ts';
import { LockError, Obstacle } from '../protocol/errors.ts';
import { Agenda, Alarm } from './alarm.ts';
import { type Pace, renewalPace } from './backoff.ts';
import { Claim, type ClaimSpec, type ClaimUser } from './claim.ts';
import { Claims } from './claims.ts';
import type { Context } from './context.ts';
import type { Governor } from './governor.ts';
import { Inquiries, PATIENCE_MS } from './inquiries.ts';
import { Manners } from './manners.ts';
import { Replica } from './replica.ts';
import type { Address, Store } from './store.ts';
import { Writer } from './writer.ts';

/** Most holds of a key are over by then, and never pay for a watch. */
const KEY_WATCH_DELAY_MS = 250;

/** How long a session stays after its last use, on top of the lease duration if it needs one. */
const LINGER_MS = 1500;

/** An idle connection is closed after 50 s. The next in line must not have to open one to lead. */
const KEEP_WARM_MS = 45_000;

export function shuttingDown(): LockError {
  const detail = 'The sidecar is shutting down, and takes no new requests.';
  return new LockError('unavailable', detail, { reason: 'shutdown' });
}

/** One participant's dealings with one record, for as long as it is in use. */
export class Session {
  readonly replica: Replica;
  readonly #context: Context;
  readonly #governor: Governor;
  readonly #onClose: () => void;
  readonly #claims = new Claims();
  readonly #inquiries: Inquiries;
  readonly #manners: Manners;
  readonly #writer: Writer;
  readonly #observers = new Set<() => void>();
  readonly #alarm: Alarm;
  /** It has asked for the lock, or found an entry of its own. An onlooker never writes. */
  #takesPart = false;
  #follows = false;
  #usedAt: number;
  #readAt = -Infinity;
  #pace: Pace | undefined;
  #scheduled = false;
  #closed = false;

  constructor(
    context: Context,
    store: Store,
    address: Address,
    governor: Governor,
    onClose: () => void,
  ) {
    this.#context = context;
    this.#governor = governor;
    this.#onClose = onClose;
    this.replica = new Replica(context, store, address, (newCopy) => {
      // At once, so that an observer sees each copy, and not only the last of a burst.
      if (newCopy) this.#notify();
      this.wake();
    });
    this.#inquiries = new Inquiries(this.replica);
    this.#manners = new Manners(context.random);
    this.#writer = new Writer({
      context,
      governor,
      replica: this.replica,
      claims: this.#claims,
      inquiries: this.#inquiries,
      manners: this.#manners,
      wake: () => this.wake(),
    });
    this.#alarm = new Alarm(context.clock, () => this.wake());
    this.#usedAt = context.clock.now();
    this.wake();
  }

  /** The newest record, unless there is none yet, or it is unreadable. */
  get record(): LockRecord | undefined {
    const { decoded } = this.replica;
    return decoded?.kind === 'record' ? this.#governor.govern(decoded.record) : undefined;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Why the lock can't be used, by the newest copy. */
  get refusal(): LockError | undefined {
    const { decoded, address } = this.replica;
    if (decoded?.kind !== 'unreadable') return decoded && this.#governor.refusal(decoded.record);
    return new Obstacle(
      `The record of "${address.name}" can't be read, and is left as it is: ${decoded.detail}. ` +
        'Upgrade this sidecar if the format is newer. Otherwise remove that annotation.',
    );
  }

  /** Why the store can't be reached, if its last call failed. */
  get outage(): LockError | undefined {
    return this.replica.failure && this.#inquiries.outage();
  }

  /** Whether there was a sign, within the time that a renewal may take, that the view is current. */
  get fresh(): boolean {
    return this.#context.clock.now() - this.replica.heardAt < overdueMs(this.#durationMs());
  }

  /** Whether it has claims, or entries that it has yet to take out. */
  get engaged(): boolean {
    if (this.#claims.all.size > 0 || this.replica.writing !== undefined) return true;
    const { holders = [], waiters = [] } = this.record?.state ?? {};
    const own = this.#context.incarnation;
    return [...holders, ...waiters].some(({ incarnation }) => incarnation === own);
  }

  holds(entryId: string): boolean {
    const now = this.#context.clock.now();
    return this.#claims.some((claim) => claim.entryId === entryId && claim.stands(now));
  }

  claim(spec: ClaimSpec, mayQueue: boolean, user: ClaimUser): Claim {
    const claim = new Claim(this.#context, spec, this.replica.calls, () => this.#touch());
    claim.mayQueue = mayQueue;
    claim.use(user);
    this.#claims.all.add(claim);
    this.#takesPart = true;
    this.#manners.asked(claim.createdAt);
    this.#touch();
    return claim;
  }

  /** Calls `refuse` if a view that is newer than this call blocks `claim`, or none can be had. */
  decide(claim: Claim, refuse: (error: LockError) => void): void {
    this.#inquiries.add(claim, this.#context.clock.now() + PATIENCE_MS, (error) => {
      if (error) refuse(error);
    });
    this.wake();
  }

  /** Resolves when the view is no older than this call. */
  confirm(patienceMs: number = PATIENCE_MS): Promise<void> {
    return new Promise((resolve, reject) => {
      const deadline = this.#context.clock.now() + patienceMs;
      this.#inquiries.add(undefined, deadline, (error) => {
        // However long that took, the caller must find the session open.
        this.#usedAt = this.#context.clock.now();
        if (error) reject(error);
        else resolve();
      });
      this.#touch();
    });
  }

  /** A `confirm` that windows of this lease duration rest on, and so is retried as a renewal is. */
  async confirmWithin(durationMs: number): Promise<void> {
    this.#pace = renewalPace(durationMs);
    await this.confirm().finally(() => (this.#pace = undefined));
  }

  /** Resolves when the next request for the lock can succeed, or the store turns out to be down. */
  async freed(claim: Claim): Promise<void> {
    const { clock } = this.#context;
    const due = claim.phase === 'ending' && claim.freeAt <= clock.now();
    if (!due || !this.#claims.all.has(claim) || this.outage) return;
    if (!this.#manners.sharesRelease(this.record, clock.now())) await claim.freed();
    this.#manners.releaseAnswered(clock.now());
  }

  /** Keeps the view current for a while, for a caller that polls. */
  follow(): void {
    this.#follows = true;
    this.#touch();
  }

  /** Calls `observer` whenever the record, or the trust in it, may have changed. */
  observe(observer: () => void): () => void {
    this.#observers.add(observer);
    this.follow();
    return () => {
      this.#observers.delete(observer);
      this.#touch();
    };
  }

  hurry(): void {
    this.#writer.hurried = true;
    this.wake();
  }

  /** Steps once the caller's stack has unwound, so that listeners never re-enter a step. */
  wake(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    void Promise.resolve().then(() => {
      this.#scheduled = false;
      if (!this.#closed) this.#step();
    });
  }

  /** Its record is out of reach for good: holds are lost, and waits and observers start over. */
  retire(): void {
    const claims = [...this.#claims.all];
    const detail = `The store of the keys of "${this.replica.address.name}" has changed. Try again.`;
    this.#inquiries.abandon(new LockError('unavailable', detail));
    // First, so that those who start over get another session.
    this.close();
    for (const claim of claims) claim.cutOff();
    this.#notify();
    this.#observers.clear();
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#alarm.cancel();
    this.replica.stopWatching();
    if (this.#inquiries.size > 0) this.#inquiries.failAll(shuttingDown());
    for (const claim of this.#claims.all) this.#claims.forget(claim);
    this.#onClose();
  }

  #touch(): void {
    this.#usedAt = this.#context.clock.now();
    this.wake();
  }

  #notify(): void {
    for (const observer of this.#observers) observer();
  }

  #step(): void {
    const agenda = new Agenda(this.#context.clock.now());
    const { replica, record, refusal } = this;
    const claims = this.#claims;
    claims.update(record, this.#governor, agenda);
    if (record) claims.announce(record);
    const unsure = claims.turnAway(refusal, replica);
    this.#inquiries.review(agenda);

    const others = this.#otherHolders(record);
    const waits = claims.some((claim) => claim.phase === 'waiting');
    this.#takesPart ||= this.engaged;
    // A key is more often new than not, so it is made without a look first.
    const blind = waits && !replica.copy && replica.address.key !== undefined;
    if (blind) this.#writer.create(agenda);
    else if (record && this.#takesPart) this.#writer.advance(record, others, !!refusal, agenda);

    const attentive = waits || this.#observers.size > 0;
    const wanted = unsure || (attentive && (replica.copy ? this.#doubts(others, agenda) : !blind));
    this.#read(wanted || (waits && this.#warmsUp(record, agenda)), agenda);
    if (this.#closed) return;
    if (this.#wantsWatch(others, agenda)) replica.keepWatching(agenda);
    this.#notify();
    if (this.#isDone(others, agenda)) this.close();
    else if (!this.#closed) this.#alarm.set(agenda.next);
  }

  #otherHolders(record: LockRecord | undefined): HolderClock[] {
    const own = this.#context.incarnation;
    const mine = record?.state.holders.filter(({ incarnation }) => incarnation === own);
    if (!mine) return [];
    return this.replica.sightings.holders.filter(({ id }) => !mine.some((held) => held.id === id));
  }

  /** The lease duration by which news can be expected. */
  #durationMs(): number {
    const renewing = this.replica.sightings.holders.filter(({ overdueAt }) => overdueAt < Infinity);
    if (renewing.length > 0) return Math.min(...renewing.map((holder) => holder.durationMs));
    return 1000 * (this.record?.policy ?? this.#context.defaultPolicy).leaseDurationSeconds;
  }

  /** A watch that says nothing may be dead: a late renewal, or a long silence, is looked into. */
  #doubts(others: readonly HolderClock[], agenda: Agenda): boolean {
    const durationMs = this.#durationMs();
    const late = others.filter((holder) => agenda.due(holder.overdueAt));
    const unread = late.some((holder) => holder.overdueAt > this.#readAt);
    if (unread || (late.length > 0 && agenda.due(this.#readAt + durationMs / 5))) return true;
    return agenda.due(this.replica.heardAt + durationMs);
  }

  #warmsUp(record: LockRecord | undefined, agenda: Agenda): boolean {
    if (!record || !agenda.due(this.replica.confirmed.sentAt + KEEP_WARM_MS)) return false;
    return waitersInOrder(record)[0]?.incarnation === this.#context.incarnation;
  }

  #read(wanted: boolean, agenda: Agenda): void {
    const { replica } = this;
    const { unsureSinceCall } = this.#writer;
    if (unsureSinceCall !== undefined && replica.confirmed.number > unsureSinceCall) {
      this.#writer.unsureSinceCall = undefined;
      this.#usedAt = agenda.now;
    }
    const needed =
      wanted ||
      this.#inquiries.needRead() ||
      (replica.outdatedAt !== undefined && agenda.due(replica.outdatedAt)) ||
      (this.#writer.unsureSinceCall !== undefined && this.#claims.all.size === 0);
    if (!needed || replica.reading !== undefined || !agenda.due(replica.reads.retryAt)) return;
    this.#readAt = agenda.now;
    void replica.read(this.#pace ?? this.#claims.pace());
  }

  #wantsWatch(others: readonly HolderClock[], agenda: Agenda): boolean {
    const { replica } = this;
    if (replica.watching) return true;
    if (!replica.copy) return false;
    if (this.#follows) return true;
    if (!this.#takesPart) return false;
    if (replica.address.key === undefined) return replica.writing === undefined;
    if (others.length > 0) return true;
    // Not for a claim that is merely slow: a store under load must not be given more to do.
    return this.#claims.some(
      ({ phase, announced, grantedAt }) =>
        announced || (phase === 'held' && agenda.due(grantedAt + KEY_WATCH_DELAY_MS)),
    );
  }

  /** It outlasts a holder that it has seen, so that a mere try is enough to clear a dead one. */
  #isDone(others: readonly HolderClock[], agenda: Agenda): boolean {
    const { replica } = this;
    const inUse = this.#claims.some(
      ({ phase, keptUntil }) => phase !== 'ending' || !agenda.due(keptUntil),
    );
    if (inUse || this.#observers.size > 0 || this.#inquiries.size > 0) return false;
    const hopeless = replica.failure !== undefined && replica.failure.code !== 'unavailable';
    if (!hopeless && (this.engaged || this.#writer.unsureSinceCall !== undefined)) return false;
    if (replica.writing !== undefined) return false;
    const durations = [this.#durationMs(), ...others.map((holder) => holder.durationMs)];
    const lingerMs = LINGER_MS + (replica.watching ? Math.max(...durations) : 0);
    return agenda.due(Math.max(this.#usedAt + lingerMs, replica.quietUntil));
  }
}
