// To a client, a store that starts from a backup looks like one that has had an election. So after
// each election a process that knew the store just before must find that no write is missing.
// Otherwise the store gets a new run, and with that every lock gets a new pin.
import { randomUUID } from 'node:crypto';
import { STORE_FORMAT } from '../driver.ts';
import { parseStored } from './layout.ts';
import type { Progress, Session } from './session.ts';

const RUN_PATH = 'run';

/** A process that has last heard from the store longer ago than this can't speak for it. */
const RECENT_MS = 30_000;

/** After an election, others get this long to speak for the store. */
const GRACE_MS = 8000;

/** A run remembers this many of its epochs. */
const EPOCHS = 32;

/** The store's run, and its progress when the run was last carried over an election. */
interface RunEntry extends Progress {
  readonly run: string;
  readonly position: number;
  /** Its earlier epochs, the latest first, each with the count at which the run was carried on. */
  readonly earlier?: readonly Progress[];
  /** When a process first found a later epoch that it couldn't speak for, by its wall clock. */
  readonly doubtedAt?: number;
}

interface Seen extends Progress {
  readonly run: string;
  readonly at: number;
  /** The epoch in which the run was confirmed. A write may since have shown a later one. */
  readonly confirmedEpoch: string;
}

/** ZooKeeper's counter wraps around at 32 bits. */
function isBehind(a: Progress, b: Progress): boolean {
  return ((a.writes - b.writes) | 0) < 0;
}

/** Whether a write that this process has seen is missing. */
function hasLost(seen: Seen, stored: RunEntry, now: Progress): boolean {
  if (isBehind(now, seen)) return true;
  if (seen.epoch === now.epoch || seen.epoch === stored.epoch) return false;
  // Others may have carried the run over, more than once, and written enough to hide the gap.
  const { earlier = [] } = stored;
  const endOf = (of: string): Progress | undefined => earlier.find(({ epoch }) => epoch === of);
  const end = endOf(seen.epoch) ?? endOf(seen.confirmedEpoch);
  if (end) return isBehind(end, seen);
  return seen.confirmedEpoch !== stored.epoch && earlier.length < EPOCHS;
}

/** What one process remembers of a store, across its connections. */
export class Continuity {
  /** A second restore can bring one of these back. */
  readonly #endedRuns = new Set<string>();
  #seen: Seen | undefined;

  /** The run that was last confirmed. */
  get run(): string | undefined {
    return this.#seen?.run;
  }

  /** Notes a commit that was made in `run`. */
  wrote(run: string, progress: Progress): void {
    const seen = this.#seen;
    if (seen?.run === run && isBehind(seen, progress)) this.#seen = { ...seen, ...progress };
  }

  /** Returns the store's run. A new session must pass this before it is used for anything else. */
  async confirm(session: Session, isNew: boolean): Promise<string> {
    for (;;) {
      // The memory is taken first, so the store's answer can't be older without a loss.
      const [seen, at] = [this.#seen, performance.now()];
      const { entry, ...now } = await session.look(RUN_PATH);
      const stored = entry && parseStored<RunEntry>(entry.value);
      const known = seen?.run === stored?.run ? seen : undefined;
      if (seen && (!known || !stored || hasLost(known, stored, now))) this.#endedRuns.add(seen.run);
      const replace = (next: RunEntry): Promise<unknown> => {
        const value = JSON.stringify({ ...next, format: STORE_FORMAT });
        return session.commit({ path: RUN_PATH, stamp: entry?.stamp, value });
      };
      const begin = async (run: string, earlier: Progress[] = []): Promise<unknown> =>
        replace({ run, ...now, earlier, position: (await session.position())[0] });

      if (
        !stored ||
        this.#endedRuns.has(stored.run) ||
        (isNew && (await session.position())[1] < stored.position)
      ) {
        await begin(randomUUID());
      } else if (stored.epoch === now.epoch) {
        const latest = this.#seen;
        const progress = latest?.run === stored.run && isBehind(now, latest) ? latest : now;
        this.#seen = { ...progress, run: stored.run, at, confirmedEpoch: now.epoch };
        return stored.run;
      } else if (known && performance.now() - known.at < RECENT_MS) {
        const ended = { epoch: stored.epoch, writes: now.writes };
        await begin(stored.run, [ended, ...(stored.earlier ?? [])].slice(0, EPOCHS));
      } else if (stored.doubtedAt === undefined) {
        await replace({ ...stored, doubtedAt: Date.now() });
      } else if (Math.abs(Date.now() - stored.doubtedAt) > GRACE_MS) {
        // A wrong clock can only bring this forward, and a new run is always safe.
        await begin(randomUUID());
      } else {
        throw new Error('it has a new leader, and may have been restored from a backup');
      }
    }
  }
}
