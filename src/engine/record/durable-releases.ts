import { type ReleaseTarget, durableHoldOf, releaseDurable } from '../../lock/durable.ts';
import type { Transaction } from '../../lock/transaction.ts';
import { LockError } from '../../protocol/errors.ts';
import type { Agenda } from '../alarm.ts';
import type { RecordCache } from './cache.ts';

export interface DurableRelease {
  readonly owner: string;
  readonly targets: readonly ReleaseTarget[];
  /** It names no token and found no hold, but an acquire's write may still have been on its way. */
  readonly mayMiss: boolean;
  readonly deadline: number;
  /** Only a call that was sent after the one with this number can refuse it. */
  readonly afterCall: number;
  readonly settle: (error?: LockError) => void;
}

/** The releases in one write, and for each whether its owner has a hold that it missed. */
export type WrittenReleases = ReadonlyMap<DurableRelease, boolean>;

/** That hold may as well be the owner's next one, so only the caller can decide to free it. */
function missed(): LockError {
  const detail =
    'The owner was granted the lock while this release was under way, and still has it. ' +
    'Release it again.';
  return new LockError('unavailable', detail);
}

/** The releases of durable holds that wait for a write of this participant to succeed. */
export class DurableReleases {
  readonly #pending = new Set<DurableRelease>();

  get size(): number {
    return this.#pending.size;
  }

  add(release: DurableRelease): void {
    this.#pending.add(release);
  }

  /** Puts them all into a write, and returns them. */
  applyTo(transaction: Transaction): WrittenReleases {
    releaseDurable(transaction, this.#pending);
    const misses = ({ mayMiss, owner, targets }: DurableRelease): boolean => {
      const left = durableHoldOf(transaction.holders, owner);
      return left !== undefined && (mayMiss || targets.some(({ id }) => id === left.id));
    };
    return new Map(this.#pending.values().map((release) => [release, misses(release)]));
  }

  /** Answers the releases of a write that has succeeded. */
  written(releases: WrittenReleases): void {
    for (const [release, misses] of releases) this.#settle(release, misses ? missed() : undefined);
  }

  /** Fails those that have waited in vain, and those that the store refuses. */
  review(cache: RecordCache, agenda: Agenda): void {
    const { last, lastCall } = cache.writes;
    for (const release of this.#pending) {
      const refused = last && last.code !== 'unavailable' && lastCall > release.afterCall;
      if (refused || agenda.due(release.deadline)) this.#settle(release, cache.unreachable());
    }
  }

  close(error: () => LockError): void {
    for (const release of this.#pending) this.#settle(release, error());
  }

  #settle(release: DurableRelease, error: LockError | undefined): void {
    if (this.#pending.delete(release)) release.settle(error);
  }
}
