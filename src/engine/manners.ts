import { type LockRecord, RECORD_LIMITS } from '../lock/record.ts';
import type { Agenda } from './alarm.ts';
import type { Random } from './clock.ts';

/** Those who wait for room in a full record spread their attempts over this long. */
const CROWD_JITTER_MS = 200;

/** An app that asks again this soon after a release is taken to be in a loop. */
const REJOIN_MS = 10;

/** How long such an app's release waits, to share one write with its next request. */
const SHARE_MS = 3;

/** When to hold a write back so that a contended lock needs fewer. Safety never rests on it. */
export class Manners {
  readonly #random: Random;
  #crowded = false;
  #joinAt: number | undefined;
  #releasedAt = -Infinity;
  #rejoining = false;
  #shareUntil = -Infinity;

  constructor(random: Random) {
    this.#random = random;
  }

  /** The jitter also keeps one busy sidecar from refilling every place that it frees. */
  mayJoin(record: LockRecord, agenda: Agenda): boolean {
    const waiters = record.state.waiters.length;
    if (waiters >= RECORD_LIMITS.waiters) {
      this.#crowded = true;
      this.#joinAt = undefined;
    } else if (this.#crowded) {
      this.#joinAt ??= agenda.now + CROWD_JITTER_MS * this.#random.fraction();
      this.#crowded = waiters > RECORD_LIMITS.waiters / 2 && !agenda.due(this.#joinAt);
    }
    return !this.#crowded;
  }

  asked(now: number): void {
    this.#rejoining = now - this.#releasedAt < REJOIN_MS;
    this.#shareUntil = -Infinity;
  }

  /** Whether this release waits for the next request. If so, answer the app at once. */
  sharesRelease(record: LockRecord | undefined, now: number): boolean {
    if (!this.#rejoining || !record?.state.waiters.length) return false;
    if (this.#shareUntil < now) this.#shareUntil = now + SHARE_MS;
    return true;
  }

  releaseAnswered(now: number): void {
    this.#releasedAt = now;
  }

  mayWrite(agenda: Agenda): boolean {
    return agenda.due(this.#shareUntil);
  }
}
