import type { LockRecord } from './record.ts';
import { overdueMs, windowMs } from './timing.ts';

/** Stands for the foreign holder where an entry's id is expected. */
export const FOREIGN = Symbol('foreign holder');
export type HolderId = string | typeof FOREIGN;

interface Sighting {
  readonly beat: number | string;
  readonly beatSeenAt: number;
  readonly heldSeenAt: number | undefined;
}

/** What one observer's own clock says of a holder. */
export interface HolderClock {
  readonly id: HolderId;
  readonly durationMs: number;
  /** From here on its renewal is late. A tombstone, which never renews, is never late. */
  readonly overdueAt: number;
  /** By here its window has ended, unless it renewed unseen. */
  readonly silentAt: number;
  /** From here on, rule 2 lets this observer remove it. */
  readonly expiresAt: number;
}

/** One observer's memory of one record, for rule 2. */
export class Sightings {
  #seen = new Map<HolderId, Sighting>();
  #holders: HolderClock[] = [];

  /** The holders of the last record observed. */
  get holders(): readonly HolderClock[] {
    return this.#holders;
  }

  /** Call with each newer copy, never an older one, and with a `now` from after it arrived. */
  observe(record: LockRecord, now: number): void {
    const seen = new Map<HolderId, Sighting>();
    const holders: HolderClock[] = [];
    const sight = (id: HolderId, beat: number | string, held: boolean): Sighting => {
      const before = this.#seen.get(id);
      const same = before?.beat === beat ? before : undefined;
      const sighting = {
        beat,
        beatSeenAt: same?.beatSeenAt ?? now,
        heldSeenAt: held ? (same?.heldSeenAt ?? now) : undefined,
      };
      seen.set(id, sighting);
      return sighting;
    };
    const time = (id: HolderId, { beat, durationMs, graceMs = 0, tombstone }: Timed): void => {
      const { beatSeenAt, heldSeenAt = now } = sight(id, beat, true);
      const expiresAt = Math.max(beatSeenAt + durationMs, heldSeenAt + graceMs);
      const lateAt = Math.max(beatSeenAt + overdueMs(durationMs), heldSeenAt + graceMs / 2);
      const silentAt = Math.max(beatSeenAt + windowMs(durationMs), heldSeenAt + graceMs);
      holders.push({
        id,
        durationMs,
        overdueAt: tombstone ? Infinity : lateAt,
        silentAt,
        expiresAt,
      });
    };

    for (const waiter of record.state.waiters) sight(waiter.id, waiter.beat, false);
    for (const holder of record.state.holders) time(holder.id, holder);
    if (record.foreign) time(FOREIGN, record.foreign);
    this.#seen = seen;
    this.#holders = holders;
  }

  /** Those whom a compare-and-swap on the last observed version may remove. */
  expired(now: number): HolderId[] {
    return this.#holders.filter((holder) => holder.expiresAt <= now).map((holder) => holder.id);
  }

  /** `Infinity` while nothing is held. */
  nextExpiryAt(): number {
    return Math.min(...this.#holders.map((holder) => holder.expiresAt));
  }
}

interface Timed {
  readonly beat: number | string;
  readonly durationMs: number;
  readonly graceMs?: number;
  readonly tombstone?: true | undefined;
}
