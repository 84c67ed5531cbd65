import { decode } from '../../lock/codec.ts';
import { type Attachment, type Holder, isTombstone } from '../../lock/entry.ts';
import { type LockRecord, isHeld } from '../../lock/record.ts';
import { ExpiryTracker } from '../../engine/liveness/expiry.ts';
import type { HeartbeatOf } from '../../engine/liveness/heartbeat-tracker.ts';
import type { StoreTime } from '../../lock/timing.ts';
import { parseHistory } from '../../lock/history.ts';
import { tokenOf } from '../../lock/votes.ts';
import { toleranceMs } from '../../lock/witnessing.ts';
import { LABEL, splitLeaseName } from '../../protocol/names.ts';
import { type Lease, type LeaseCopy, copyOf } from '../../stores/lease/object.ts';
import { verifiedKeyText } from '../../stores/stored-key.ts';
import { type Key, keyOf } from '../resource.ts';
import { type Tolerance, toleranceOf } from '../tolerance.ts';
import { StallTimer } from './stall-timer.ts';

/** How many expired holds are remembered: more than can be needed between two status writes. */
const REMEMBERED_EXPIRIES = 256;

/** The lock that a key's Lease belongs to. Nothing for a lock's own Lease. */
export function parentOf(lease: Lease): Key | undefined {
  const { name, keyHash } = splitLeaseName(lease.metadata.name);
  const labelled = keyHash !== undefined && lease.metadata.labels?.[LABEL.lock] === name;
  return labelled ? keyOf(lease, name) : undefined;
}

/** The text of the key that a Lease is for, if it has it and its lock doesn't hide it. */
export function keyTextOf({ lease, copy }: LeaseView, lock?: LeaseView): string | undefined {
  const { keyHash } = splitLeaseName(lease.metadata.name);
  if (keyHash === undefined || lock?.record?.policy.hideKeyText) return undefined;
  return verifiedKeyText(keyHash, copy.document);
}

/** A durable hold is silent all along, so only the history tells the end of its TTL from a release. */
function outlivedTtl({ token, identity }: Holder, { history }: LockRecord): boolean {
  const past = parseHistory(history).filter((hold) => hold.token === token);
  // The history cuts a long identity short.
  return (past.find((hold) => hold.identity === identity) ?? past[0])?.ending === 'expired';
}

/** Tells holds apart in a status too, which has no ids. Grants of one write share a token. */
export function holdName(hold: { token?: string | undefined; identity: string }): string {
  return `${hold.token} ${hold.identity.toWellFormed()}`;
}

/** One Lease, decoded, with the times at which this process saw it change. */
export class LeaseView {
  readonly expiry: ExpiryTracker;
  readonly stallTimer = new StallTimer();
  /** By `holdName`, the recent holders that were removed after they had gone silent. */
  readonly expiredHolds = new Set<string>();
  copy!: LeaseCopy;
  /** Nothing if the Lease can't be read, in which case `unreadable` says why. */
  record: LockRecord | undefined;
  unreadable: string | undefined;
  changedAt = 0;
  /** When it was first seen to be under deletion. */
  deletingSince: number | undefined;
  /** By when every holder has heard of a tolerance that was set while this process watched. */
  toleranceKnownAt = -Infinity;
  /** When its turn comes among the keys of dead sidecars that nobody waits for. */
  clearAt: number | undefined;
  readonly #storeTime: () => StoreTime | undefined;

  /** `now` must be from after the Lease arrived. */
  constructor(
    lease: Lease,
    now: number,
    storeTime: () => StoreTime | undefined,
    heartbeatOf?: HeartbeatOf,
  ) {
    this.expiry = new ExpiryTracker(undefined, heartbeatOf);
    this.#storeTime = storeTime;
    this.observe(lease, now);
  }

  get lease(): Lease {
    return this.copy.lease;
  }

  /** The heartbeats that keep its holders alive. */
  get attachments(): Attachment[] {
    return this.record?.state.holders.flatMap(({ attached }) => attached ?? []) ?? [];
  }

  /** Whether the lock may be held. An unreadable state counts, because it may name a holder. */
  get mayBeHeld(): boolean {
    return !this.record || isHeld(this.record);
  }

  tolerance(now: number): Tolerance | undefined {
    return this.record && toleranceOf(this.record, now < this.toleranceKnownAt);
  }

  /**
   * Applies a newer version of the same Lease. Returns the holders that were removed after they
   * stopped renewing.
   */
  observe(lease: Lease, now: number): Holder[] {
    const before = this.record;
    const copy = copyOf(lease);
    // Only the first copy of a Lease can tell its first version.
    this.copy = { ...copy, firstVersion: this.copy?.firstVersion ?? copy.firstVersion };
    this.changedAt = now;
    this.clearAt = undefined;
    if (this.copy.deleting) this.deletingSince ??= now;
    const decoded = decode(this.copy);
    this.record = decoded.kind === 'record' ? decoded.record : undefined;
    this.unreadable = decoded.kind === 'unreadable' ? decoded.detail : undefined;
    if (!this.record) return [];
    if (before && toleranceMs(before, undefined) === 0 && toleranceMs(this.record, undefined) > 0) {
      this.toleranceKnownAt = now + 1000 * this.record.policy.leaseDurationSeconds;
    }

    const silent = this.expiry.holders.filter((clock) => clock.silentAt <= now);
    const { record } = this;
    const expired = (before?.state.holders ?? []).filter(
      (holder) =>
        !isTombstone(holder) &&
        silent.some(({ id }) => id === holder.id) &&
        !record.state.holders.some(({ id }) => id === holder.id) &&
        (holder.kind !== 'durable' || outlivedTtl(holder, record)),
    );
    if (this.expiredHolds.size > REMEMBERED_EXPIRIES) this.expiredHolds.clear();
    for (const holder of expired)
      this.expiredHolds.add(holdName({ ...holder, token: tokenOf(holder) }));
    this.expiry.observe(record, now, this.#storeTime);
    this.stallTimer.observe(record, now);
    return expired;
  }
}
