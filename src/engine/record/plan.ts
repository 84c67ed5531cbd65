import { admitJoins, updateEntries } from '../../lock/carried.ts';
import { type Entry, type HolderId, PENDING_TOKEN } from '../../lock/entry.ts';
import { apply } from '../../lock/operations.ts';
import {
  type CarriedChanges,
  type LockRecord,
  NOTHING_CARRIED,
  type Release,
} from '../../lock/record.ts';
import { Transaction, type WriteContext } from '../../lock/transaction.ts';
import type { LockError } from '../../protocol/errors.ts';
import type { Self } from '../context.ts';
import type { Heartbeat } from '../liveness/attached.ts';
import type { Offer } from '../liveness/promises.ts';
import { peerIn } from '../liveness/validity.ts';
import type { Claim } from './claim.ts';
import type { Claims } from './claims.ts';
import type { DurableGrants } from './durable-claims.ts';
import type { DurableReleases, WrittenReleases } from './durable-releases.ts';
import { refusalOf } from './refusals.ts';

export interface PlanInput {
  readonly self: Self;
  readonly record: LockRecord;
  readonly claims: Claims;
  readonly releases: DurableReleases;
  /** Why the lock can't be used, if it can't. */
  readonly refusal: LockError | undefined;
  /** The holders of other participants that rule 2 allows this one to remove. */
  readonly expired: readonly HolderId[];
  /** The holders to whom this participant, as the first of their quorum, has stopped promising. */
  readonly doubted: readonly HolderId[];
  /** False while the policy may be out of date. The waiters then promote themselves. */
  readonly mayPromote: boolean;
  /** With `now`, only grants that are immediate are made. With `no`, no claim joins. */
  readonly admission: 'queue' | 'now' | 'no';
  /** The heartbeat to which holds of a key may be attached. */
  readonly heartbeat: Heartbeat | undefined;
  /** An earlier write must not land, so the record has to change even if nothing is pending. */
  readonly mustChange: boolean;
  readonly now: number;
  readonly write: WriteContext;
}

/** Everything that is pending on one record, as one write. Making a plan changes nothing else. */
export class Plan {
  readonly transaction: Transaction;
  /** A write that only joins or leaves the queue `can-wait` for a slow holder's renewal. */
  need: 'none' | 'can-wait' | 'urgent' = 'none';
  /** The claims whose next beat the write carries. */
  readonly beats: Claim[] = [];
  /** The claims whose entries it attaches to the heartbeat. */
  readonly attaches: Claim[] = [];
  /** Our own part of the write, in the form that another writer can carry. */
  readonly changes: CarriedChanges = { releases: [], renewals: [], joins: [] };
  /** Only the success of this very write settles these two, so they can't be carried. */
  readonly grants: DurableGrants = new Map();
  readonly releases: WrittenReleases;
  readonly #input: PlanInput;
  readonly #own: string;
  readonly #byEntry = new Map<string, Claim>();
  /** The changes of others that this write carries. */
  readonly #carried: LockRecord['carried'];

  constructor(input: PlanInput) {
    const { self, record, claims, expired, mayPromote } = input;
    const transaction = new Transaction(record, input.write);
    this.transaction = transaction;
    this.#input = input;
    this.#own = self.incarnation;
    for (const claim of claims.active) this.#byEntry.set(claim.entryId, claim);
    // Our own carried changes are dropped, because this plan has all that is still pending.
    const fromOthers = record.carried.has(this.#own)
      ? new Map([...record.carried].filter(([from]) => from !== this.#own))
      : record.carried;
    this.#carried = mayPromote ? fromOthers : NOTHING_CARRIED;
    transaction.carried = mayPromote ? NOTHING_CARRIED : fromOthers;
    if (record.carried.has(this.#own)) this.#needs('can-wait');

    for (const id of input.doubted) apply(transaction, { op: 'doubt', from: this.#own, id });

    // First whoever leaves or stays, then whoever is next, and last whoever is new.
    this.releases = input.releases.applyTo(transaction);
    const held = this.#releaseEnded();
    this.#renewIfDue(held);
    updateEntries(transaction, this.#carried, expired);
    const queued = this.#leaveQueue();
    this.#promote();
    this.#addAddresses([...held, ...queued]);
    this.#endTimedOut(queued);
    admitJoins(transaction, this.#carried);
    this.#join();
    // With a new beat in the write that promotes it, an old waiter needs no write of its own.
    for (const claim of queued) if (this.#holds(claim)) this.#renew(claim);

    // Free shards are given out by whoever writes. Only those who gain by it write for that alone.
    const gainsShards = transaction.assignShards().some((id) => this.#byEntry.has(id));
    const settles =
      expired.length + input.doubted.length + this.releases.size + this.grants.size > 0;
    if (gainsShards || settles || (transaction.grants > 0 && this.#grantsAreOurs))
      this.#needs('urgent');
    if (input.mustChange && this.need === 'none') {
      transaction.releases = (transaction.releases ?? 0) + 1;
      this.#needs('urgent');
    }
  }

  get heartbeat(): Heartbeat | undefined {
    return this.#input.heartbeat;
  }

  get renewsHold(): boolean {
    return this.beats.some(({ phase }) => phase === 'held');
  }

  /** Whether it has a part that no other writer can carry. */
  get mustBeOwn(): boolean {
    return this.grants.size + this.releases.size > 0;
  }

  get carriesRenewal(): boolean {
    return (
      this.#carried.size > 0 && this.#carried.values().some(({ renewals }) => renewals.length > 0)
    );
  }

  /** Whether a claim would still wait after the write. One that was never tried isn't known to. */
  readonly blocked = (claim: Claim): boolean =>
    this.#input.admission !== 'no' &&
    !this.#holds(claim) &&
    !this.grants.has(claim) &&
    !this.#isRefused(claim);

  /** A grant that carried changes cause is left to those who gain by it, or all would write at once. */
  get #grantsAreOurs(): boolean {
    const wasFree = this.#input.record.state.holders.length === 0;
    return this.#carried.size === 0 || wasFree || this.beats.some((claim) => this.#holds(claim));
  }

  #needs(need: 'can-wait' | 'urgent'): void {
    if (this.need !== 'urgent') this.need = need;
  }

  #ours<T extends Entry>(entries: readonly T[]): T[] {
    return entries.filter(({ incarnation }) => incarnation === this.#own);
  }

  #holds({ entryId }: Claim): boolean {
    return this.transaction.holders.some(({ id }) => id === entryId);
  }

  #isRefused(claim: Claim): boolean {
    const { record, refusal } = this.#input;
    return refusalOf(claim, record, refusal, this.transaction.holders) !== undefined;
  }

  #promote(): void {
    if (this.#input.mayPromote) this.transaction.promote();
  }

  #release(release: Release): void {
    apply(this.transaction, { op: 'release', from: this.#own, release });
    this.changes.releases.push(release);
  }

  #use({ incarnation, renewal }: Offer): void {
    apply(this.transaction, { op: 'renew', from: incarnation, renewal });
  }

  #renew(claim: Claim): void {
    const { record, now } = this.#input;
    const { beats, witnessed } = claim.validity;
    const renewal = {
      id: claim.entryId,
      token: claim.token || undefined,
      beat: beats.next,
      data: claim.patches.all,
      terms: witnessed?.terms,
      minHoldMs: claim.minHold?.durationMs,
      vote: claim.vote,
      member: claim.member?.change(claim.yielding !== undefined, now),
    };
    // Another holder's change of data may have used up the room. The next plan then refuses this one's.
    if (!apply(this.transaction, { op: 'renew', from: this.#own, renewal })) return;
    for (const offer of (claim.member && witnessed?.promises.freshOffers(now)) ?? [])
      this.#use(offer);
    // A writer that knew this token would have stored it.
    const token = claim.token === record.unstoredToken ? PENDING_TOKEN : renewal.token;
    this.changes.renewals.push({ ...renewal, token });
    this.beats.push(claim);
    if (claim.phase === 'held') this.#attach(claim, claim.validity.durationMs);
  }

  /**
   * Attaches a holder that has a new beat in this write. That is never carried, because an older
   * sidecar would store the long lease without the heartbeat.
   */
  #attach(claim: Claim, durationMs: number): void {
    const heartbeat = claim.validity.heartbeatFor(this.#input.heartbeat);
    if (heartbeat?.terms.attached.durationMs !== durationMs || claim.spec.kind === 'durable')
      return;
    this.transaction.amend(claim.entryId, heartbeat.terms);
    this.attaches.push(claim);
  }

  /** Takes out our holders whose windows have ended, and returns the claims of those that stay. */
  #releaseEnded(): Claim[] {
    const { record, now } = this.#input;
    const held: Claim[] = [];
    for (const { id } of this.#ours(record.state.holders)) {
      const claim = this.#byEntry.get(id);
      if (claim && claim.phase !== 'ending') {
        held.push(claim);
      } else if (!claim || claim.windows.endAt <= now) {
        this.#release({
          id,
          abandoned: claim?.windows.abandoned ?? false,
          ending: claim?.ending,
          account: claim?.account(this.#input.write.wallMs - now),
          unused: (claim && !claim.ending) || undefined,
          member: claim?.member?.change(false),
        });
        const offer = !claim?.member && claim?.validity.witnessed?.promises.latestOffer(now);
        if (offer) this.#use(offer);
        this.#needs('urgent');
      }
    }
    return held;
  }

  /** When one of ours is due, all renew, so that from then on they share their writes. */
  #renewIfDue(held: readonly Claim[]): void {
    const { now } = this.#input;
    const isDue = ({ patches, minHold, validity, member, yielding }: Claim): unknown =>
      patches.any || minHold || validity.renewAt <= now || member?.change(!!yielding, now);
    if (!held.some(isDue)) return;
    for (const claim of held) if (claim.validity.renewAt < Infinity) this.#renew(claim);
    this.#needs('urgent');
  }

  /** Takes out our waiters that have left, and returns the claims of those that stay. */
  #leaveQueue(): Claim[] {
    const queued: Claim[] = [];
    for (const { id } of this.#ours(this.#input.record.state.waiters)) {
      const claim = this.#byEntry.get(id);
      if (claim?.phase === 'waiting') {
        queued.push(claim);
      } else {
        this.#release({ id, abandoned: false });
        this.#needs('can-wait');
      }
    }
    return queued;
  }

  /** Entries from before the lock began to tolerate outages don't say how to reach this sidecar. */
  #addAddresses(claims: readonly Claim[]): void {
    for (const { spec, entryId } of claims) {
      const peer = peerIn(this.#input.self, this.#input.record, spec);
      if (!peer || this.transaction.find(entryId)?.peer) continue;
      this.transaction.amend(entryId, { peer });
      this.#needs('can-wait');
    }
  }

  /**
   * A wait that has run out leaves the queue, unless it was promoted just now. This is never carried:
   * the claim may yet be granted, and a release that landed late would undercut that.
   */
  #endTimedOut(queued: readonly Claim[]): void {
    for (const claim of queued) {
      if (claim.wait.mayQueue || this.#holds(claim)) continue;
      this.transaction.release(claim.entryId);
      this.#promote();
      this.#needs('can-wait');
    }
  }

  /** Joins our claims in the order of asking. An owner that has a durable hold needs no place. */
  #join(): void {
    const { record, claims, admission } = this.#input;
    this.#grantDurable();
    for (const claim of admission !== 'no' && claims.anyWaiting ? claims.all() : []) {
      if (claim.phase !== 'waiting' || claim.wait.recorded) continue;
      if (this.grants.has(claim) || this.#isRefused(claim)) continue;
      const mayQueue = claim.wait.mayQueue && admission === 'queue';
      const join = { entry: claim.applicant(record), mayQueue };
      if (apply(this.transaction, { op: 'join', from: this.#own, join })) {
        this.changes.joins.push(join);
        this.beats.push(claim);
        this.#needs('can-wait');
        if (this.#input.heartbeat && this.#holds(claim)) this.#attach(claim, join.entry.durationMs);
        if (claim.spec.kind === 'durable' && this.#holds(claim)) this.#grantDurable();
      } else if (claim.wait.mayQueue) {
        // Nobody passes a request that waits here for room in the record.
        break;
      }
    }
    // An owner's other requests have left the record, which may make room for the next in line.
    if (this.grants.size > 0) this.#promote();
  }

  #grantDurable(): void {
    const { transaction } = this;
    const { record, claims, admission } = this.#input;
    if ((admission === 'no' && !record.deleting) || transaction.foreign) return;
    // A deletion waits for the holds that stand, so their owners may still ask again.
    const mayAsk = (claim: Claim): boolean =>
      !this.#isRefused(claim) &&
      !transaction.withdrawn?.includes(claim.entryId) &&
      !(record.deleting && transaction.find(claim.entryId));
    claims.durable.grant(transaction, this.grants, mayAsk);
  }
}
