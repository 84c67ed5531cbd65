import { type Decoded, type EncodedState, decode } from '../../lock/codec.ts';
import { UNCHECKED_LEASES } from '../liveness/attached.ts';
import { type EarlyRight, ExpiryTracker } from '../liveness/expiry.ts';
import type { HeartbeatOf } from '../liveness/heartbeat-tracker.ts';
import { type LockRecord, isHeld } from '../../lock/record.ts';
import { LockError } from '../../protocol/errors.ts';
import type { Self, Time } from '../context.ts';
import {
  type Address,
  type Copy,
  type Failure,
  type Present,
  type WriteOutcome,
  storedIn,
} from '../store.ts';
import type { Outbox } from './outbox.ts';
import { type CallTiming, Retries, toLockError } from './retry.ts';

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

interface InFlight extends Call {
  readonly timing: CallTiming;
  /** The newest copy when it was sent, and whether that was known to be outdated. */
  readonly base: Copy | undefined;
  readonly wasOutdated: boolean;
  readonly written: EncodedState | undefined;
}

/** What one participant knows of one record: its newest copy, and how far that can be trusted. */
export class RecordCache {
  readonly address: Address;
  copy: Copy | undefined;
  decoded: Decoded | undefined;
  lastReadable: LockRecord | undefined;
  expiry: ExpiryTracker;
  /** A record that was deleted while held may have holders at work until then, so nothing is written. */
  quietUntil = -Infinity;
  /** How many calls were sent. */
  calls = 0;
  /** The last call that gave a consistent answer. `copy` is no older than the sending of that call. */
  confirmed: Call = { number: 0, sentAt: -Infinity };
  /** When there was last a sign that `copy` is current. */
  heardAt = -Infinity;
  /** Reads run beside writes, so as never to delay a renewal. */
  reading: InFlight | undefined;
  writing: InFlight | undefined;
  watching = false;
  /** Set when a write has lost a race, so a newer copy exists. It is read if it isn't here by then. */
  outdatedAt: number | undefined;
  readonly reads = new Retries();
  readonly writes = new Retries();

  readonly #self: Self;
  readonly #outbox: Pick<Outbox, 'report'>;
  readonly #earlyRight: EarlyRight;
  readonly #heartbeatOf: HeartbeatOf | undefined;
  /** Not every copy of a Lease can tell this. */
  #firstVersion: bigint | undefined;
  #watchedVersion = -1n;
  #awaited: { readonly version: bigint; readonly since: number } | undefined;
  #lagMs: number = WATCH_LAG_MS.first;

  constructor(
    self: Self,
    address: Address,
    outbox: Pick<Outbox, 'report'>,
    earlyRight: EarlyRight,
    heartbeatOf?: HeartbeatOf,
  ) {
    this.#self = self;
    this.address = address;
    this.#outbox = outbox;
    this.#earlyRight = earlyRight;
    this.#heartbeatOf = heartbeatOf;
    this.expiry = new ExpiryTracker(earlyRight, heartbeatOf);
  }

  get failure(): Failure | undefined {
    return this.writes.last ?? this.reads.last;
  }

  /** Whether a write may be sent: none is in flight, and the copy isn't known to be outdated. */
  get writable(): boolean {
    return this.writing === undefined && this.outdatedAt === undefined;
  }

  /** When the watch is replaced, because it has missed a change which a reply has shown. */
  get watchLagsAt(): number {
    return (this.#awaited?.since ?? Infinity) + this.#lagMs;
  }

  /** The error for a caller who has waited for the store in vain. */
  unreachable(): LockError {
    if (this.failure) return toLockError(this.failure);
    return new LockError(
      'unavailable',
      `The store of "${this.address.name}" did not answer in time.`,
    );
  }

  /** Notes that a call is being sent, and returns its timeout. */
  start(kind: 'read' | 'write', timing: CallTiming, now: number, written?: EncodedState): number {
    const wasOutdated = this.outdatedAt !== undefined;
    const call = {
      number: ++this.calls,
      sentAt: now,
      timing,
      base: this.copy,
      wasOutdated,
      written,
    };
    this[kind === 'read' ? 'reading' : 'writing'] = call;
    return (kind === 'read' ? this.reads : this.writes).timeoutMs(timing);
  }

  readEnded(result: Copy | Failure, time: Time): void {
    const call = this.reading;
    if (!call) throw new Error('no read is in flight');
    this.reading = undefined;
    if (result.kind === 'failed') {
      this.#fail(this.reads, result, call, time.now);
    } else {
      if (call.wasOutdated) this.outdatedAt = undefined;
      this.#confirm(call, result, time);
    }
  }

  /** The refusal of a patch doesn't count as a failure, since writes may be allowed. */
  writeEnded(outcome: WriteOutcome, isPatch: boolean, time: Time): Call {
    const call = this.writing;
    if (!call) throw new Error('no write is in flight');
    this.writing = undefined;
    if (outcome.kind === 'failed') {
      const counts = !isPatch || outcome.code === 'unavailable';
      if (counts) this.#fail(this.writes, outcome, call, time.now);
      return call;
    }
    this.writes.reset();
    const current = outcome.kind === 'present' ? outcome : outcome.current;
    if (current) this.#confirm(call, current, time);
    if (outcome.kind === 'conflict' && this.copy === call.base) {
      this.outdatedAt = time.now + (this.watching ? WATCH_HEAD_START_MS : 0);
    }
    return call;
  }

  /** Another sidecar has seen `version`. If the watch doesn't bring it soon, it is read. */
  expect(version: bigint, now: number): void {
    if (version <= (this.copy?.version ?? version)) return;
    this.outdatedAt ??= now + PEER_HEAD_START_MS;
  }

  /** Notes that a watch is being opened, in place of the one that lags if there is one. */
  startWatch(): void {
    if (this.watching) this.#lagMs = Math.min(2 * this.#lagMs, WATCH_LAG_MS.max);
    this.watching = true;
    this.#awaited = undefined;
  }

  watched(copy: Copy, time: Time): void {
    if (copy.version > this.#watchedVersion) this.#watchedVersion = copy.version;
    if (this.#awaited && copy.version >= this.#awaited.version) {
      this.#awaited = undefined;
      this.#lagMs = WATCH_LAG_MS.first;
    }
    this.#accept(copy, time, this.writing?.written);
  }

  #fail(retries: Retries, failure: Failure, { number, timing }: InFlight, now: number): void {
    if (retries.last?.detail !== failure.detail) {
      this.#outbox.report({ type: 'trouble', lock: this.address.name, detail: failure.detail });
    }
    retries.fail(failure, number, now, timing, this.#self.random.fraction());
  }

  #confirm({ number, sentAt, written }: InFlight, copy: Copy, time: Time): void {
    this.reads.reset();
    if (this.watching && copy.kind === 'present' && copy.version > this.#watchedVersion) {
      this.#awaited ??= { version: copy.version, since: time.now };
    }
    // The copy goes in first: `confirmed` must never vouch for an older one.
    this.#accept(copy, time, written);
    if (number > this.confirmed.number) this.confirmed = { number, sentAt };
    this.heardAt = Math.max(this.heardAt, sentAt);
  }

  #accept(copy: Copy, { now, storeTime }: Time, written: EncodedState | undefined): void {
    const before = this.copy;
    if (before && !supersedes(copy, before)) return;
    if (before?.kind === 'present' && (copy.kind === 'absent' || copy.uid !== before.uid)) {
      this.#noteDeletion(before, now);
    }
    this.copy = copy;
    this.heardAt = now;
    this.outdatedAt = undefined;
    const { document, deleting, firstVersion } = storedIn(copy);
    this.#firstVersion ??= firstVersion;
    const stored = { document, deleting, firstVersion: this.#firstVersion };
    this.decoded = decode(stored, this.#self.defaultPolicy, written);
    if (this.decoded.kind === 'record') {
      this.lastReadable = this.decoded.record;
      this.expiry.observe(this.decoded.record, now, () => storeTime);
    }
  }

  /**
   * Starts the wait after a deletion. Waiters count too, since one may have been promoted unseen. A
   * Lease with a finalizer needs no wait, because that stays until its holds have ended. Only durable
   * holds outlast a restored Lease, and one lease duration lets the operator put them back.
   */
  #noteDeletion({ hasFinalizer }: Present, now: number): void {
    const record = this.lastReadable;
    if (record && isHeld(record) && (!hasFinalizer || mayLeaveDurableHolds(record))) {
      const holders = this.expiry.holders.filter(({ shortLived }) => shortLived);
      const unchecked = record.state.holders.map(({ attached }) => ({
        durationMs: UNCHECKED_LEASES.waits * (attached?.durationMs ?? 0),
      }));
      const entries = [...holders, ...unchecked, ...record.state.waiters];
      const longestMs = hasFinalizer
        ? 1000 * record.policy.leaseDurationSeconds
        : Math.max(0, ...entries.map((entry) => entry.durationMs));
      this.quietUntil = Math.max(this.quietUntil, now + longestMs);
    }
    this.lastReadable = undefined;
    this.#firstVersion = undefined;
    this.expiry = new ExpiryTracker(this.#earlyRight, this.#heartbeatOf);
  }
}

function mayLeaveDurableHolds({ deleting, state }: LockRecord): boolean {
  return deleting || [...state.holders, ...state.waiters].some(({ owner }) => owner !== undefined);
}

/** Replies and watch events overtake each other, so arrival order says nothing. */
function supersedes(copy: Copy, known: Copy): boolean {
  if (copy.version !== known.version) return copy.version > known.version;
  return copy.kind === 'absent' && known.kind === 'present';
}
