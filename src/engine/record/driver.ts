import type { Attachment } from '../../lock/entry.ts';
import type { LockRecord } from '../../lock/record.ts';
import { type LockError, shuttingDown } from '../../protocol/errors.ts';
import { Alarm } from '../alarm.ts';
import type { Context } from '../context.ts';
import { LazySet } from '../lazy.ts';
import type { Heartbeat } from '../liveness/attached.ts';
import type { PeerMessage, Signed } from '../peers.ts';
import type { Address, Copy, Store, Watch, WriteOutcome } from '../store.ts';
import type { RecordCache } from './cache.ts';
import type { Claim, ClaimSpec, ClaimUser } from './claim.ts';
import type { RecordEvent } from './events.ts';
import type { Asker, Message, Notice, Wake, Write } from './outbox.ts';
import type { HeartbeatSource, PolicySource } from './policy-source.ts';
import { type CallTiming, renewalTiming } from './retry.ts';
import { RecordState } from './state.ts';
import { type Effects, step } from './step.ts';

/** How long an answer waits for the store before it is `unavailable`. */
export const ANSWER_TIMEOUT_MS = 5000;

/** A step that can wait comes after this long, and so takes many changes together. */
const SOON_MS = 1;

const NO_NOTICES: readonly Notice<Claim>[] = [];

/** Is called with each record in turn, and after every step with the newest one. */
export type RecordObserver = (record: LockRecord | undefined) => void;

/**
 * Runs the steps of one record, for as long as the record is in use. It has all the calls, watches
 * and timers, and decides nothing.
 *
 * What happens is queued as an event, and one step takes all the events of a turn of the event loop.
 * Users and observers are told afterwards, so none of them ever runs inside a step. The steps of all
 * busy records thus run in a row, which takes far less CPU than running each between two requests.
 */
export class RecordDriver {
  closed = false;
  readonly #context: Context;
  readonly #store: Store;
  readonly #state: RecordState;
  readonly #onStep: (driver: RecordDriver) => void;
  readonly #alarm: Alarm;
  readonly #observers = new LazySet<RecordObserver>();
  readonly #events: RecordEvent[] = [];
  #untold: readonly Notice<Claim>[] = NO_NOTICES;
  #watch: Watch | undefined;
  #needsStep = false;
  #scheduled = false;

  /** `onStep` is called after each step, up to the one that sets `closed`. */
  constructor(
    context: Context,
    store: Store,
    address: Address,
    source: PolicySource,
    onStep: (driver: RecordDriver) => void,
  ) {
    const wake: Wake = (when) => this.wake(when);
    this.#context = context;
    this.#store = store;
    this.#onStep = onStep;
    this.#state = new RecordState(context, address, source, context.clock.now(), wake);
    this.#alarm = new Alarm(context.clock, wake);
    wake();
  }

  get cache(): RecordCache {
    return this.#state.cache;
  }

  get record(): LockRecord | undefined {
    return this.#state.record;
  }

  get refusal(): LockError | undefined {
    return this.#state.refusal;
  }

  /** Why the store can't be reached, if the last call to it failed. */
  get outage(): LockError | undefined {
    return this.cache.failure && this.cache.unreachable();
  }

  get fresh(): boolean {
    return this.#state.isFresh(this.#context.clock.now());
  }

  get engaged(): boolean {
    return this.#state.engaged;
  }

  /** The claims that may have an entry in the record. */
  get claims(): ReadonlySet<Claim> {
    return this.#state.claims.active;
  }

  get heartbeats(): HeartbeatSource | undefined {
    return this.#state.source.heartbeats;
  }

  /** This participant's heartbeat, if a hold here rests on it or an entry may name it. */
  get heartbeat(): Heartbeat | undefined {
    return this.#state.link?.heartbeat;
  }

  /** The heartbeats of the other participants' holders, if this one would remove a dead holder. */
  get rivalAttachments(): Attachment[] {
    const { takesPart, cache, self } = this.#state;
    const holders = takesPart && !this.closed ? cache.lastReadable?.state.holders : undefined;
    if (!holders?.some(({ attached }) => attached)) return [];
    return holders.flatMap(({ attached, incarnation }) =>
      attached && incarnation !== self.incarnation ? attached : [],
    );
  }

  /** Whether it waits for, or has, a turn to release an attached key. */
  get wantsTurn(): boolean {
    return !this.closed && this.#state.turn !== undefined;
  }

  giveTurn(): void {
    this.#post({ type: 'turn' });
  }

  claim(spec: ClaimSpec, mayQueue: boolean, user: ClaimUser): Claim {
    const claim = this.#state.newClaim(spec, mayQueue);
    claim.windows.promise(user);
    this.#post({ type: 'claim', claim });
    return claim;
  }

  /** Resolves to an error if a read from after this call blocks `claim`, or none can be had. */
  decide(claim: Claim): Promise<LockError | undefined> {
    const deadline = this.#context.clock.now() + ANSWER_TIMEOUT_MS;
    return new Promise((asker) => this.#post({ type: 'question', claim, deadline, asker }));
  }

  /** Resolves once the cache is no older than this call. */
  confirm(timeoutMs: number = ANSWER_TIMEOUT_MS, timing?: CallTiming): Promise<void> {
    const deadline = this.#context.clock.now() + timeoutMs;
    return this.#ask((asker) => ({ type: 'question', deadline, timing, asker }));
  }

  /** A `confirm` on which windows of this lease duration rest. It is retried as a renewal is. */
  confirmWithin(durationMs: number): Promise<void> {
    return this.confirm(ANSWER_TIMEOUT_MS, renewalTiming(durationMs));
  }

  /**
   * Call this when the app has given a claim up. It resolves when the next request for the lock can
   * succeed, or the store turns out to be down. With `hungUp`, the app waits for no answer.
   */
  freed(claim: Claim, hungUp = false): Promise<void> {
    return this.#ask((asker) => ({ type: 'freed', claim, hungUp, asker }));
  }

  /** Releases an owner's hold or, with no `token`, its waits. Call `confirm` first. */
  releaseDurable(owner: string, token: string | undefined): Promise<void> {
    const deadline = this.#context.clock.now() + ANSWER_TIMEOUT_MS;
    return this.#ask((asker) => ({ type: 'release', owner, token, deadline, asker }));
  }

  /** Keeps the cache current for a while, for a caller that polls. */
  follow(): void {
    this.#post({ type: 'follow', observers: this.#observers.size });
  }

  /** Makes it remove dead holders, as it would if it had asked for the lock. */
  takePart(): void {
    this.#post({ type: 'take-part' });
  }

  /** Returns the function that stops the observer. */
  observe(observer: RecordObserver): () => void {
    this.#observers.add(observer);
    this.follow();
    return () => {
      this.#observers.delete(observer);
      this.follow();
    };
  }

  /** Takes a message from another sidecar, and returns the reply if there is one. */
  receive(message: PeerMessage, signed: Signed): Signed | undefined {
    const effects = this.#stepNow({ type: 'message', message, signed });
    void this.#perform(effects);
    return effects.reply;
  }

  /** Resolves once the holders that may rely on this sidecar as a witness were told not to. */
  async shutDown(): Promise<void> {
    await Promise.all(this.#perform(this.#stepNow({ type: 'shut-down' })));
  }

  /** Gives the record up for good. Holds are lost, and waits and observers start over. */
  close(error: () => LockError = shuttingDown): void {
    if (!this.closed) void this.#perform(this.#stepNow({ type: 'close', error }));
  }

  /** Schedules a step. */
  wake(when?: 'soon'): void {
    if (when) return this.#alarm.setNoLaterThan(this.#context.clock.now() + SOON_MS);
    this.#needsStep = true;
    this.#schedule();
  }

  #post(event: RecordEvent): void {
    this.#events.push(event);
    this.wake();
  }

  #ask(event: (asker: Asker) => RecordEvent): Promise<void> {
    return new Promise((resolve, reject) =>
      this.#post(event((error) => (error ? reject(error) : resolve()))),
    );
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.#context.clock.defer(() => {
      const effects = this.#needsStep && this.#step();
      this.#scheduled = false;
      if (effects) void this.#perform(effects);
      this.#tell();
    });
  }

  #stepNow(event: RecordEvent): Effects {
    this.#post(event);
    return this.#step();
  }

  #step(): Effects {
    const { clock, storeTime } = this.#context;
    const watchedUpTo = this.#watch?.upTo?.();
    const time = { now: clock.now(), wallMs: clock.wallMs(), storeTime: storeTime(), watchedUpTo };
    const effects = step(this.#state, this.#events.splice(0), time);
    this.#needsStep = false;
    this.#untold =
      this.#untold.length > 0 ? [...this.#untold, ...effects.notices] : effects.notices;
    return effects;
  }

  /** Returns the messages that are under way. */
  #perform({ write, read, watch, wakeAt, messages, closed }: Effects): Promise<void>[] {
    const store = this.#store;
    const { address } = this.cache;
    if (write) void this.#write(write).then((outcome) => this.#written(write, outcome));
    if (read) void store.read(address, read).then((result) => this.#post({ type: 'read', result }));
    if (watch || closed) {
      this.#watch?.close();
      this.#watch = closed ? undefined : store.watch(address, (copy) => this.#watched(copy));
    }
    // With a call in flight there is often no time to wake at, and the old timer will serve again.
    if (wakeAt < Infinity || closed || !this.cache.writing) this.#alarm.set(wakeAt);
    if (!this.closed) {
      this.closed = closed;
      this.#onStep(this);
    }
    return messages.map((message) => this.#send(message));
  }

  /** The watch's report of a copy that a reply has already brought can wait for the next step. */
  #watched(copy: Copy): void {
    const known = this.cache.copy;
    const isKnown = known?.kind === copy.kind && known.version === copy.version;
    if (isKnown && this.#events.length === 0) this.#events.push({ type: 'watched', copy: known });
    else this.#post({ type: 'watched', copy });
  }

  #write(write: Write): Promise<WriteOutcome> {
    const { address } = this.cache;
    const options = { timeoutMs: write.timeoutMs };
    if (write.kind === 'create') return this.#store.create(address, options, write.document);
    if (write.kind === 'replace')
      return this.#store.write(address, write.base, write.document, options);
    return this.#store.annotate(address, write.base, write.annotation, options);
  }

  #written(write: Write, outcome: WriteOutcome): void {
    const { name, key } = this.cache.address;
    if (key !== undefined && write.kind === 'replace' && outcome.kind === 'present') {
      this.#context.keyHistory.note(name, write.base.document, write.document);
    }
    this.#post({ type: 'written', outcome });
  }

  async #send({ address, signed, timeoutMs, asks }: Message<Claim>): Promise<void> {
    const reply = await this.#context.peers?.send(address, signed, timeoutMs);
    if (asks) this.#post({ type: 'reply', ...asks, signed: reply });
  }

  #tell(): void {
    const notices = this.#untold;
    this.#untold = NO_NOTICES;
    const changed = new Set<Claim>();
    const records: (LockRecord | undefined)[] = [];
    for (const notice of notices) {
      if (notice.kind === 'claim') changed.add(notice.claim);
      else if (notice.kind === 'answer') notice.asker(notice.error);
      else if (notice.kind === 'record') records.push(notice.record);
      else this.#context.emit(notice.event);
    }
    for (const claim of changed) for (const user of claim.windows.users) user(claim);
    if (this.#observers.size === 0) return;
    for (const record of [...records, this.record]) {
      for (const observer of this.#observers) observer(record);
    }
    if (this.closed) this.#observers.clear();
  }
}
