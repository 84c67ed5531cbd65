import { encode } from '../../lock/codec.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../../lock/document.ts';
import { withFirstToken } from '../../lock/first-token.ts';
import { newKeyUnder } from '../../lock/keys.ts';
import type { HolderTimes } from '../liveness/expiry.ts';
import { type LockRecord, isHeld } from '../../lock/record.ts';
import type { LockError } from '../../protocol/errors.ts';
import { ANNOTATION, CARRIED_PREFIX } from '../../protocol/names.ts';
import { least, soonest } from '../alarm.ts';
import { type Self, type Time, writeContextAt } from '../context.ts';
import { AttachedLease, type Heartbeat } from '../liveness/attached.ts';
import { isPolicyFresh } from '../liveness/key.ts';
import { durableDeadline } from '../liveness/validity.ts';
import type { Present, WriteOutcome } from '../store.ts';
import type { RecordCache } from './cache.ts';
import { Carrier } from './carrier.ts';
import type { Claim } from './claim.ts';
import type { Claims } from './claims.ts';
import type { ConsistentReads } from './consistent-reads.ts';
import type { DurableReleases } from './durable-releases.ts';
import { HeartbeatLink } from './heartbeat-link.ts';
import type { Outbox, Write } from './outbox.ts';
import { WritePacing } from './pacing.ts';
import { Plan } from './plan.ts';
import type { PolicySource } from './policy-source.ts';

interface Parts {
  readonly self: Self;
  readonly outbox: Outbox<Claim>;
  readonly cache: RecordCache;
  readonly source: PolicySource;
  readonly claims: Claims;
  readonly releases: DurableReleases;
  readonly reads: ConsistentReads;
  link: HeartbeatLink | undefined;
}

type InFlight =
  | { readonly kind: 'create'; readonly plan?: undefined }
  | { readonly kind: 'create'; readonly plan: Plan; readonly next: LockRecord }
  | {
      readonly kind: 'replace';
      readonly plan: Plan;
      readonly next: LockRecord;
      readonly base: Present;
    }
  | { readonly kind: 'annotate'; readonly plan: Plan; readonly base: Present };

const EMPTY_CREATE: InFlight = { kind: 'create' };

const RENEWAL_RESULT = { present: 'ok', conflict: 'conflict', failed: 'error' } as const;

/** Decides whether one record is written now, and keeps at most one write in flight. */
export class Writer {
  readonly pacing: WritePacing;
  /** Leaving the queue doesn't wait for a slow holder. This is for shutdown. */
  hurried = false;
  readonly #parts: Parts;
  readonly #carrier = new Carrier();
  #inFlight: InFlight = EMPTY_CREATE;
  /** The number of the last call when a write failed in a way that may still land. */
  #doubtfulCall = -1;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.pacing = new WritePacing(parts.self.random);
  }

  /** Whether a failed write may have left an entry, and no read has looked since. */
  get unsure(): boolean {
    return this.#parts.cache.confirmed.number <= this.#doubtfulCall;
  }

  /** When the passing of time may next call for a write, or allow one. */
  wakeAt(others: readonly HolderTimes[], now: number): number {
    const { pacing } = this;
    const { quietUntil, writes } = this.#parts.cache;
    return soonest(
      now,
      quietUntil,
      writes.retryAt,
      pacing.writeAt,
      pacing.joinAt ?? Infinity,
      this.#carrier.pausedUntil,
      this.#carrier.writeAt,
      least(others, ({ expiresAt, doubtAt }) => soonest(now, expiresAt, doubtAt)),
    );
  }

  /** Makes the record. Unless that grants a key at once, it is empty, and a second write follows. */
  create(time: Time): Write | undefined {
    const { cache, claims } = this.#parts;
    const { now } = time;
    if (!cache.writable || now < cache.writes.retryAt) return undefined;
    const plan = this.#firstPlan(time);
    if (!plan) return { kind: 'create', timeoutMs: this.#start(EMPTY_CREATE, now) };
    const next = plan.transaction.finish();
    const document = encode(next, EMPTY_DOCUMENT, cache.address.key);
    for (const claim of plan.beats) claims.sending(claim, now, cache.copy?.version ?? 0n);
    return {
      kind: 'create',
      document,
      timeoutMs: this.#start({ kind: 'create', plan, next }, now, document),
    };
  }

  /** The write of what is pending, if anything is. `others` are the holders of other participants. */
  next(
    record: LockRecord,
    others: readonly HolderTimes[],
    refusal: LockError | undefined,
    time: Time,
  ): Write | undefined {
    const { self, cache, claims } = this.#parts;
    const { copy } = cache;
    const { now } = time;
    if (cache.outdatedAt !== undefined && cache.reads.last) {
      // The next write waits for a read, and reads fail.
      claims.giveUpOnWrites(() => cache.unreachable(), cache.reads.failures, now);
    }
    if (copy?.kind === 'present') this.#carrier.observe(copy, record, self.incarnation, now);
    if (!copy || !cache.writable) return undefined;
    if (now < cache.quietUntil) {
      this.#tellBlocked(record, () => true);
      return undefined;
    }
    const plan = this.#plan(record, copy.version, others, refusal, time);
    // While a holder is late, a write that can wait is sent only if it carries a renewal.
    const holderIsLate = !this.hurried && others.some((holder) => holder.overdueAt <= now);
    const givesWay = plan.need === 'can-wait' && holderIsLate && !plan.carriesRenewal;
    if (plan.need === 'none' || givesWay) {
      cache.writes.reset();
      this.#tellBlocked(record, plan.blocked);
      return undefined;
    }
    if (copy.kind === 'absent') return this.create(time);
    // A sidecar that keeps losing races doesn't make its callers wait for a write to land.
    if (this.#carrier.starved && isHeld(record)) this.#tellBlocked(record, plan.blocked);
    if (now < cache.writes.retryAt || now < this.pacing.writeAt) return undefined;
    const pending = record.carried.has(self.incarnation);
    const mustGo = plan.renewsHold || plan.carriesRenewal || (pending && plan.mustBeOwn);
    if (now < this.#carrier.pausedUntil && !mustGo) return undefined;
    const text = !pending && this.#carrier.annotationFor(plan, copy.document, now);
    if (text) return this.#leaveForOthers(plan, copy, text, now);
    return pending && !plan.mustBeOwn && now < this.#carrier.writeAt
      ? undefined
      : this.#replace(plan, copy, now);
  }

  /** Takes the outcome of the write in flight. */
  ended(outcome: WriteOutcome, time: Time): void {
    const { outbox, cache, claims, link } = this.#parts;
    const { now } = time;
    const write = this.#inFlight;
    this.#inFlight = EMPTY_CREATE;
    const { number, sentAt } = cache.writeEnded(outcome, write.kind === 'annotate', time);
    const isRefused = outcome.kind === 'failed' && outcome.code !== 'unavailable';
    if (write.kind === 'annotate') {
      this.#carrier.annotated(write.base, outcome, sentAt, now);
    } else if (outcome.kind !== 'failed') {
      if (write.kind === 'replace') this.#carrier.written(outcome, sentAt, now);
      this.pacing.wrote(now - sentAt);
    }
    if ('next' in write && outcome.kind === 'present') {
      const next = withFirstToken(write.next, outcome.firstVersion);
      this.#settle(write.plan, next, number, sentAt, now);
    }
    const kind = write.kind === 'annotate' && isRefused ? 'conflict' : outcome.kind;
    if (write.kind !== 'create' && write.plan.renewsHold) {
      outbox.report({ type: 'renewal', lock: cache.address.name, result: RENEWAL_RESULT[kind] });
    }
    if (kind !== 'failed') return;
    if (write.plan && !isRefused) this.#doubtfulCall = cache.calls;
    if (link && write.kind === 'replace' && write.plan.attaches.length > 0 && !isRefused) {
      link.openVersion = write.base.version;
    }
    claims.giveUpOnWrites(() => cache.unreachable(), cache.writes.failures, now);
  }

  /** The plan of a write that makes a key's record and grants the key, if one write can do both. */
  #firstPlan(time: Time): Plan | undefined {
    const { source, cache } = this.#parts;
    if (cache.address.key === undefined || !source.terms) return undefined;
    const record = newKeyUnder(source.terms);
    const plan = this.#plan(record, undefined, [], source.refusal(record), time);
    // A durable hold is found by its stored token. And nothing can keep this write from landing
    // late, when an attached entry would block the key for the long lease.
    const fits = !plan.mustBeOwn && plan.attaches.length === 0;
    return fits && plan.transaction.grants > 0 ? plan : undefined;
  }

  #plan(
    record: LockRecord,
    version: bigint | undefined,
    others: readonly HolderTimes[],
    refusal: LockError | undefined,
    time: Time,
  ): Plan {
    const { self, source, cache, claims, releases, link } = this.#parts;
    const { now } = time;
    const durationMs = 1000 * record.policy.leaseDurationSeconds;
    const mayPromote = isPolicyFresh(source.policyReadAt, durationMs, now);
    this.pacing.observe(record, self.incarnation, now);
    for (const { patches } of claims.active) patches.refuseOversized(record.data);
    const mayJoin = !refusal && mayPromote;
    return new Plan({
      self,
      record,
      claims,
      releases,
      refusal,
      expired: others.filter((holder) => holder.expiresAt <= now).map(({ id }) => id),
      doubted: others.filter((holder) => holder.doubtAt <= now).map(({ id }) => id),
      mayPromote,
      admission: !mayJoin ? 'no' : this.pacing.queueIsFull ? 'now' : 'queue',
      heartbeat: this.#offered(durationMs, now),
      mustChange: link?.mayLandOn(cache) ?? false,
      now,
      write: {
        ...writeContextAt(time, self.random, version),
        silentMs: (entry) => cache.expiry.silentMs(entry, now),
      },
    });
  }

  /** This participant's entries in one record all name the same heartbeat. */
  #offered(durationMs: number, now: number): Heartbeat | undefined {
    const { source, link } = this.#parts;
    const heartbeat = link?.heartbeat ?? source.heartbeats?.offered(durationMs);
    return heartbeat?.isFresh(now) ? heartbeat : undefined;
  }

  /** Call this before a write that attaches entries is sent, never after. */
  #attaching({ attaches, heartbeat }: Plan, now: number): void {
    if (!heartbeat || attaches.length === 0) return;
    const parts = this.#parts;
    parts.link ??= new HeartbeatLink(heartbeat, now, parts.self.random.fraction());
    // A claim that has yet to start learns from the record whether it was attached.
    for (const { phase, validity } of attaches) {
      if (phase === 'held') validity.attached ??= new AttachedLease(heartbeat);
    }
  }

  #tellBlocked(record: LockRecord, blocked: Plan['blocked']): void {
    const { cache, claims, reads } = this.#parts;
    claims.announceUnrecorded(record, blocked);
    reads.refuse(cache.confirmed.number, record, blocked);
  }

  #replace(plan: Plan, base: Present, now: number): Write {
    const { cache, claims } = this.#parts;
    const next = plan.transaction.finish();
    const document = encode(next, base.document, cache.address.key);
    for (const claim of plan.beats) claims.sending(claim, now, base.version);
    this.#attaching(plan, now);
    const timeoutMs = this.#start({ kind: 'replace', plan, next, base }, now, document);
    return { kind: 'replace', base, document, timeoutMs };
  }

  #leaveForOthers(plan: Plan, base: Present, text: string, now: number): Write {
    const { self, claims } = this.#parts;
    for (const claim of plan.beats) claims.sending(claim, now, undefined);
    const annotation = { name: CARRIED_PREFIX + self.incarnation, text };
    const timeoutMs = this.#start({ kind: 'annotate', plan, base }, now);
    return { kind: 'annotate', base, annotation, timeoutMs };
  }

  #start(write: InFlight, now: number, document?: LockDocument): number {
    const text = document?.annotations[ANNOTATION.state];
    const written = 'next' in write ? { text, state: write.next.state } : undefined;
    this.#inFlight = write;
    return this.#parts.cache.start('write', this.#parts.claims.timing, now, written);
  }

  /** Answers those for whom the success of the write `call`, which left `next`, is the answer. */
  #settle(plan: Plan, next: LockRecord, call: number, sentAt: number, now: number): void {
    const { claims, releases, reads } = this.#parts;
    for (const [claim, holder] of plan.grants) {
      const grant = { holder, data: next.data, deadline: durableDeadline(sentAt, holder) };
      if (now < grant.deadline) claim.end('released', now, { kind: 'durable', grant });
    }
    releases.written(plan.releases);
    reads.refuse(call, next, plan.blocked);
    const joined = new Set(plan.beats);
    claims.announceUnrecorded(
      next,
      (claim) => claim.afterCall < call && !joined.has(claim) && plan.blocked(claim),
    );
  }
}
