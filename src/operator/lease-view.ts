import { decode } from '../lock/codec.ts';
import { type Holder, type LockRecord, isHeld } from '../lock/record.ts';
import { Sightings } from '../lock/sightings.ts';
import { LABEL } from '../protocol/names.ts';
import { type Lease, type LeaseCopy, copyOf } from '../stores/lease-object.ts';
import { type Key, keyOf } from './resource.ts';

/** More than the status can show between two of its writes. */
const REMEMBERED_EXPIRIES = 256;

/** The lock that a key's Lease belongs to. Nothing for a lock's own Lease. */
export function parentOf(lease: Lease): Key | undefined {
  const [, name] = /^([^.]+)\.[0-9a-f]{64}$/.exec(lease.metadata.name) ?? [];
  const labelled = name !== undefined && lease.metadata.labels?.[LABEL.lock] === name;
  return labelled ? keyOf(lease, name) : undefined;
}

/** One Lease, with what this process's own clock says of it. */
export class LeaseView {
  readonly sightings = new Sightings();
  /** Tokens of recent holders that were removed after they had gone silent. */
  readonly expiredTokens = new Set<string>();
  copy!: LeaseCopy;
  /** Nothing if the Lease can't be read, in which case `unreadable` says why. */
  record: LockRecord | undefined;
  unreadable: string | undefined;
  changedAt = 0;
  /** When it was first seen to be under deletion. */
  deletingSince: number | undefined;

  /** `now` must be from after the Lease arrived. */
  constructor(lease: Lease, now: number) {
    this.observe(lease, now);
  }

  get lease(): Lease {
    return this.copy.lease;
  }

  /** State that can't be read may well name a holder. */
  get mayBeHeld(): boolean {
    return !this.record || isHeld(this.record);
  }

  /** Takes a newer version of the same Lease. Returns the holders that went for being silent. */
  observe(lease: Lease, now: number): Holder[] {
    const before = this.record;
    this.copy = copyOf(lease);
    this.changedAt = now;
    if (this.copy.deleting) this.deletingSince ??= now;
    const decoded = decode(this.copy);
    this.record = decoded.kind === 'record' ? decoded.record : undefined;
    this.unreadable = decoded.kind === 'unreadable' ? decoded.detail : undefined;
    if (!this.record) return [];

    const silent = this.sightings.holders.filter((clock) => clock.silentAt <= now);
    const remaining = this.record.state.holders;
    const expired = (before?.state.holders ?? []).filter(
      ({ id, tombstone }) =>
        !tombstone &&
        silent.some((clock) => clock.id === id) &&
        !remaining.some((holder) => holder.id === id),
    );
    if (this.expiredTokens.size > REMEMBERED_EXPIRIES) this.expiredTokens.clear();
    for (const holder of expired) this.expiredTokens.add(holder.token);
    this.sightings.observe(this.record, now);
    return expired;
  }
}
