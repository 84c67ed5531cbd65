import { type Decoded, decode } from '../../lock/codec.ts';
import type { LockDocument } from '../../lock/document.ts';
import { type LockRecord, isHeld } from '../../lock/record.ts';
import { ExpiryTracker } from '../../lock/expiry.ts';
import { LockError } from '../../protocol/errors.ts';
import type { Agenda } from '../alarm.ts';
import { type CallTiming, Retries, toLockError } from './retry.ts';
import type { Context } from '../context.ts';
import {
  type Address,
  type CallOptions,
  type Copy,
  type Failure,
  type Present,
  type Store,
  type Watch,
  type WriteOutcome,
  storedIn,
} from '../store.ts';

/** After a conflict the watch usually brings the winner's copy sooner than a read would. */
const WATCH_HEAD_START_MS = 15;

/** A holder hears of its own write before the watches of others do. */
const PEER_HEAD_START_MS = 200;

/** A watch that lags this far behind a reply is replaced. The limit doubles while that fails to help. */
const WATCH_LAG_MS = { first: 2000, max: 60_000 } as const;

/** Calls are numbered as they are sent, which orders them against requests without a clock. */
interface Call {
  readonly number: number;
  readonly sentAt: number;
}

/** What one participant knows of one record: its newest copy, and how far that can be trusted. */
export class RecordCache {
  readonly address: Address;
  copy: Copy | undefined;
  decoded: Decoded | undefined;
  expiry = new ExpiryTracker();
  /** A record that was deleted while held may have holders at work until then, so nothing is written. */
  quietUntil = -Infinity;
  /** How many calls were sent. */
  calls = 0;
  /** The last call that gave a consistent answer. `copy` is no older than the sending of that call. */
  confirmed: Call = { number: 0, sentAt: -Infinity };
  /** When there was last a sign that `copy` is current. */
  heardAt = -Infinity;
  /** The numbers of the calls in flight. Reads run beside writes, so as never to delay a renewal. */
  reading: number | undefined;
  writing: number | undefined;
  /** Set when a write has lost a race, so a newer copy exists. It is read if it isn't here by then. */
  outdatedAt: number | undefined;
  readonly reads = new Retries();
  readonly writes = new Retries();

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

  /** Whether a write may be sent: none is in flight, and the copy isn't known to be outdated. */
  get writable(): boolean {
    return this.writing === undefined && this.outdatedAt === undefined;
  }

  get watching(): boolean {
    return this.#watch !== undefined;
  }

  /** The error for a caller who has waited for the store in vain. */
  unreachable(): LockError {
    if (this.failure) return toLockError(this.failure);
    return new LockError(
      'unavailable',
      `The store of "${this.address.name}" did not answer in time.`,
    );
  }

  async read(timing: CallTiming): Promise<void> {
    const call = this.#send();
    const wasOutdated = this.outdatedAt !== undefined;
    this.reading = call.number;
    const result = await this.#store.read(this.address, {
      timeoutMs: this.reads.timeoutMs(timing),
    });
    this.reading = undefined;
    if (result.kind === 'failed') {
      this.#fail(this.reads, result, call, timing);
    } else {
      if (wasOutdated) this.outdatedAt = undefined;
      this.#confirm(call, result);
    }
    this.#onChange(false);
  }

  /** Replaces the newest copy with `document`. With no document, it makes the empty record. */
  write(document: LockDocument | undefined, timing: CallTiming): Promise<WriteOutcome> {
    const base = this.copy;
    return this.#change(timing, true, (options) =>
      document && base?.kind === 'present'
        ? this.#store.write(this.address, base, document, options)
        : this.#store.create(this.address, options),
    );
  }

  /** Sets one annotation. A refusal isn't counted as a failure, since writes may be allowed. */
  annotate(base: Present, name: string, text: string, timing: CallTiming): Promise<WriteOutcome> {
    return this.#change(timing, false, (options) =>
      this.#store.annotate(this.address, base, { name, text }, options),
    );
  }

  async #change(
    timing: CallTiming,
    countsRefusals: boolean,
    perform: (options: CallOptions) => Promise<WriteOutcome>,
  ): Promise<WriteOutcome> {
    const base = this.copy;
    const call = this.#send();
    this.writing = call.number;
    const outcome = await perform({ timeoutMs: this.writes.timeoutMs(timing) });
    this.writing = undefined;
    if (outcome.kind === 'failed') {
      const counts = countsRefusals || outcome.code === 'unavailable';
      if (counts) this.#fail(this.writes, outcome, call, timing);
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

  /** Another sidecar has seen `version`. If the watch doesn't bring it soon, it is read. */
  expect(version: bigint): void {
    if (version <= (this.copy?.version ?? version)) return;
    this.outdatedAt ??= this.#context.clock.now() + PEER_HEAD_START_MS;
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

  #fail(retries: Retries, failure: Failure, call: Call, timing: CallTiming): void {
    const { clock, random, emit } = this.#context;
    if (retries.last?.detail !== failure.detail) {
      emit({ type: 'trouble', lock: this.address.name, detail: failure.detail });
    }
    retries.fail(failure, call.number, clock.now(), timing, random.fraction());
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
      this.#noteDeletion(now);
    }
    this.copy = copy;
    this.heardAt = now;
    this.outdatedAt = undefined;
    this.decoded = decode(storedIn(copy), this.#context.defaultPolicy);
    if (this.decoded.kind === 'record') {
      this.#lastReadable = this.decoded.record;
      this.expiry.observe(this.decoded.record, now, this.#context.storeTime);
    }
    this.#onChange(true);
  }

  /** Starts the wait after a deletion. Waiters count too, since one may have been promoted unseen. */
  #noteDeletion(now: number): void {
    const record = this.#lastReadable;
    if (record && isHeld(record)) {
      const holders = this.expiry.holders.filter(({ shortLived }) => shortLived);
      const entries = [...holders, ...record.state.waiters];
      const longestMs = Math.max(0, ...entries.map((entry) => entry.durationMs));
      this.quietUntil = Math.max(this.quietUntil, now + longestMs);
    }
    this.#lastReadable = undefined;
    this.expiry = new ExpiryTracker();
  }
}

/** Replies and watch events overtake each other, so arrival order says nothing. */
function supersedes(copy: Copy, known: Copy): boolean {
  if (copy.version !== known.version) return copy.version > known.version;
  return copy.kind === 'absent' && known.kind === 'present';
}
