import type { Decoded } from '../../lock/codec.ts';
import { type ParentTerms, underLock } from '../../lock/keys.ts';
import type { LockRecord } from '../../lock/record.ts';
import { overdueMs } from '../../lock/timing.ts';
import { type LockError, Obstacle } from '../../protocol/errors.ts';
import { least } from '../alarm.ts';
import type { Self } from '../context.ts';
import type { HolderTimes } from '../liveness/expiry.ts';
import { Witness } from '../liveness/witness.ts';
import type { Address } from '../store.ts';
import { RecordCache } from './cache.ts';
import { Claim, type ClaimSpec } from './claim.ts';
import { Claims } from './claims.ts';
import { ConsistentReads } from './consistent-reads.ts';
import { DurableReleases } from './durable-releases.ts';
import type { HeartbeatLink } from './heartbeat-link.ts';
import { Outbox, type Wake } from './outbox.ts';
import type { PolicySource } from './policy-source.ts';
import { Writer } from './writer.ts';

/** All that one participant knows and wants of one record. `step` changes it in place. */
export class RecordState {
  readonly self: Self;
  readonly source: PolicySource;
  readonly outbox: Outbox<Claim>;
  readonly witness: Witness;
  readonly cache: RecordCache;
  readonly claims: Claims;
  readonly reads: ConsistentReads;
  readonly releases: DurableReleases;
  readonly writer: Writer;
  /** Set while this participant's heartbeat keeps an entry of the record alive, or may come to. */
  link: HeartbeatLink | undefined;
  /** Whether it may write the release of an attached key. See `keys/release-turns.ts`. */
  turn: 'wanted' | 'given' | undefined;
  /** It has asked for the lock, or found an entry of its own. A mere observer never writes. */
  takesPart = false;
  /** Somebody polls or observes, so the copy is kept current. */
  follows = false;
  observers = 0;
  usedAt: number;
  /** How many copies have arrived since its last use. */
  unusedCopies = 0;
  readAt = -Infinity;
  /** Once the record is given up for good, this makes the error for those who still ask. */
  closedBy: (() => LockError) | undefined;
  /** A key's record under its lock's policy, and what that was made from. */
  #key: { decoded: Decoded; terms: ParentTerms; record: LockRecord } | undefined;

  constructor(self: Self, address: Address, source: PolicySource, now: number, wake: Wake) {
    this.self = self;
    this.source = source;
    this.usedAt = now;
    this.outbox = new Outbox(wake);
    this.witness = new Witness(self);
    const heartbeatOf = source.heartbeats?.timesOf;
    this.cache = new RecordCache(self, address, this.outbox, this.witness.earlyRight, heartbeatOf);
    this.claims = new Claims(self, this.outbox);
    this.reads = new ConsistentReads(this.cache, this.outbox);
    this.releases = new DurableReleases(this.outbox);
    this.writer = new Writer(this);
  }

  /** The newest record, unless there is none yet or it is unreadable. */
  get record(): LockRecord | undefined {
    const { decoded } = this.cache;
    const { terms } = this.source;
    if (decoded?.kind !== 'record') return undefined;
    if (!terms) return decoded.record;
    if (this.#key?.decoded !== decoded || this.#key.terms !== terms) {
      this.#key = { decoded, terms, record: underLock(decoded.record, terms) };
    }
    return this.#key.record;
  }

  /** Why the lock can't be used, by the newest copy. */
  get refusal(): LockError | undefined {
    const { decoded, address } = this.cache;
    if (decoded?.kind !== 'unreadable') return decoded && this.source.refusal(decoded.record);
    return new Obstacle(
      `The record of "${address.name}" can't be read, and is left as it is: ${decoded.detail}. ` +
        'Upgrade this sidecar if the format is newer. Otherwise remove that annotation.',
    );
  }

  /** Whether it has claims, or entries that it has yet to take out. */
  get engaged(): boolean {
    const { claims, releases, cache, self } = this;
    if (claims.size + releases.size > 0 || cache.writing) return true;
    if (cache.decoded?.kind !== 'record') return false;
    const { state, carried } = cache.decoded.record;
    const isOwn = ({ incarnation }: { incarnation: string }): boolean =>
      incarnation === self.incarnation;
    return carried.has(self.incarnation) || state.holders.some(isOwn) || state.waiters.some(isOwn);
  }

  /** The times of the holders of other participants. */
  get others(): HolderTimes[] {
    if (this.cache.decoded?.kind !== 'record') return [];
    return this.cache.expiry.holders.filter(
      ({ holder }) => holder?.incarnation !== this.self.incarnation,
    );
  }

  /** The lease duration within which the record can be expected to change. */
  get durationMs(): number {
    const shortestMs = least(this.cache.expiry.holders, ({ overdueAt, durationMs }) =>
      overdueAt < Infinity ? durationMs : Infinity,
    );
    if (shortestMs < Infinity) return shortestMs;
    return 1000 * (this.record?.policy ?? this.self.defaultPolicy).leaseDurationSeconds;
  }

  /** Whether there was a sign that the cache is current, within the time between two renewals. */
  isFresh(now: number): boolean {
    // A witnessed holder writes rarely, but a view that is as old as its long lease isn't fresh.
    const witnessed = this.record?.state.holders.flatMap((holder) => holder.witnessed ?? []) ?? [];
    const durationMs = Math.min(this.durationMs, ...witnessed.map((terms) => terms.durationMs));
    return now - Math.max(this.cache.heardAt, this.witness.askedAt) < overdueMs(durationMs);
  }

  /** Makes a claim, which counts once a step has had it in an event. */
  newClaim(spec: ClaimSpec, mayQueue: boolean): Claim {
    return new Claim(this.self, this.outbox, spec, mayQueue, this.cache.calls);
  }
}
