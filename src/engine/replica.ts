import { type Decoded, decode } from '../lock/codec.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../lock/document.ts';
import { type LockRecord, isHeld } from '../lock/record.ts';
import { Sightings } from '../lock/sightings.ts';
import type { Agenda } from './alarm.ts';
import { Backoff, type Pace } from './backoff.ts';
import type { Context } from './context.ts';
import type { Address, Copy, Failure, Store, Watch, WriteOutcome } from './store.ts';

/** After a conflict the watch usually brings the winner's copy sooner than a read would. */
const WATCH_HEAD_START_MS = 15;

/** A watch that is this far behind a reply is replaced. It doubles while that doesn't help. */
const WATCH_LAG_MS = { first: 2000, max: 60_000 } as const;

const NO_RECORD = { document: EMPTY_DOCUMENT, deleting: false };

/** Calls are numbered as they are sent, which orders them against requests without a clock. */
interface Call {
  readonly number: number;
  readonly sentAt: number;
}

/** What one participant knows of one record: its newest copy, and how far that can be trusted. */
export class Replica {
  readonly address: Address;
  copy: Copy | undefined;
  decoded: Decoded | undefined;
  sightings = new Sightings();
  /** A record that vanished while held may still have holders until then. */
  quietUntil = -Infinity;
  /** How many calls were sent. */
  calls = 0;
  /** The last call that gave a consistent answer: `copy` is no older than its sending. */
  confirmed: Call = { number: 0, sentAt: -Infinity };
  /** When there was last a sign that `copy` is current. */
  heardAt = -Infinity;
  /** The numbers of the calls in flight. Reads run beside writes, so as never to delay a renewal. */
  reading: number | undefined;
  writing: number | undefined;
  /** A write lost a race against `copy`, so a newer one exists. Read it if it isn't here by then. */
  outdatedAt: number | undefined;
  readonly reads = new Backoff();
  readonly writes = new Backoff();

  readonly #context: Context;
  readonly #store: Store;
  readonly #onChange: (newCopy: boolean) => void;
  #lastReadable: LockRecord | undefined;
  #watch: Watch | undefined;
  #watchedVersion = -1n;
  #awaited: { readonly version: bigint; readonly since: number } | undefined;
  #lagMs: number = WATCH_LAG_MS.first;

  constructor(
    context: Context,
    store: Store,
    address: Address,
    onChange: (newCopy: boolean) => void,
  ) {
    this.#context = context;
    this.#store = store;
    this.address = address;
    this.#onChange = onChange;
  }

  get failure(): Failure | undefined {
    return this.writes.last ?? this.reads.last;
  }

  get watching(): boolean {
    return this.#watch !== undefined;
  }

  async read(pace: Pace): Promise<void> {
    const call = this.#send();
    const wasOutdated = this.outdatedAt !== undefined;
    this.reading = call.number;
    const result = await this.#store.read(this.address, { timeoutMs: this.reads.timeoutMs(pace) });
    this.reading = undefined;
    if (result.kind === 'failed') {
      this.#fail(this.reads, result, call, pace);
    } else {
      if (wasOutdated) this.outdatedAt = undefined;
      this.#confirm(call, result);
    }
    this.#onChange(false);
  }

  /** Replaces the newest copy with `document`. With none, makes the empty record. */
  async write(document: LockDocument | undefined, pace: Pace): Promise<WriteOutcome> {
    const base = this.copy;
    const call = this.#send();
    const options = { timeoutMs: this.writes.timeoutMs(pace) };
    this.writing = call.number;
    const outcome = await (document && base?.kind === 'present'
      ? this.#store.write(this.address, base, document, options)
      : this.#store.create(this.address, options));
    this.writing = undefined;
    if (outcome.kind === 'failed') {
      this.#fail(this.writes, outcome, call, pace);
      return outcome;
    }
    this.writes.reset();
    const current = outcome.kind === 'present' ? outcome : outcome.current;
    if (current) this.#confirm(call, current);
    if (outcome.kind === 'conflict' && this.copy === base) {
      this.outdatedAt = this.#context.clock.now() + (this.watching ? WATCH_HEAD_START_MS : 0);
    }
    return outcome;
  }

  /** Opens the watch, and replaces one that has missed a change which a reply has shown. */
  keepWatching(agenda: Agenda): void {
    if (this.#awaited && agenda.due(this.#awaited.since + this.#lagMs)) {
      this.#lagMs = Math.min(2 * this.#lagMs, WATCH_LAG_MS.max);
      this.stopWatching();
    }
    this.#watch ??= this.#store.watch(this.address, (copy) => {
      if (copy.version > this.#watchedVersion) this.#watchedVersion = copy.version;
      if (this.#awaited && copy.version >= this.#awaited.version) {
        this.#awaited = undefined;
        this.#lagMs = WATCH_LAG_MS.first;
      }
      this.#accept(copy);
    });
  }

  stopWatching(): void {
    this.#watch?.close();
    this.#watch = undefined;
    this.#awaited = undefined;
  }

  #send(): Call {
    this.calls += 1;
    return { number: this.calls, sentAt: this.#context.clock.now() };
  }

  #fail(backoff: Backoff, failure: Failure, call: Call, pace: Pace): void {
    const { clock, random, emit } = this.#context;
    if (backoff.last?.detail !== failure.detail) {
      emit({ type: 'trouble', lock: this.address.name, detail: failure.detail });
    }
    backoff.fail(failure, call.number, clock.now(), pace, random.fraction());
  }

  #confirm(call: Call, copy: Copy): void {
    this.reads.reset();
    if (this.#watch && copy.kind === 'present' && copy.version > this.#watchedVersion) {
      this.#awaited ??= { version: copy.version, since: this.#context.clock.now() };
    }
    // The copy goes in first: `confirmed` must never vouch for an older one.
    this.#accept(copy);
    if (call.number > this.confirmed.number) this.confirmed = call;
    this.heardAt = Math.max(this.heardAt, call.sentAt);
  }

  #accept(copy: Copy): void {
    const before = this.copy;
    if (before && !supersedes(copy, before)) return;
    const now = this.#context.clock.now();
    if (before?.kind === 'present' && (copy.kind === 'absent' || copy.uid !== before.uid)) {
      this.#mourn(now);
    }
    this.copy = copy;
    this.heardAt = now;
    this.outdatedAt = undefined;
    this.decoded = decode(copy.kind === 'present' ? copy : NO_RECORD, this.#context.defaultPolicy);
    if (this.decoded.kind === 'record') {
      this.#lastReadable = this.decoded.record;
      this.sightings.observe(this.decoded.record, now);
    }
    this.#onChange(true);
  }

  /** Waiters count too: one may have been promoted in a copy that never arrived. */
  #mourn(now: number): void {
    const record = this.#lastReadable;
    if (record && isHeld(record)) {
      const entries = [...this.sightings.holders, ...record.state.waiters];
      const longestMs = Math.max(...entries.map((entry) => entry.durationMs));
      this.quietUntil = Math.max(this.quietUntil, now + longestMs);
    }
    this.#lastReadable = undefined;
    this.sightings = new Sightings();
  }
}

/** Replies and watch events overtake each other, so arrival order says nothing. */
function supersedes(copy: Copy, known: Copy): boolean {
  if (copy.version !== known.version) return copy.version > known.version;
  return copy.kind === 'absent' && known.kind === 'present';
}
