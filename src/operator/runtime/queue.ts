import { backoffMs } from '../../backoff.ts';
import type { Clock, Random, Timer } from '../../engine/clock.ts';

export type Outcome =
  /** `againAt` is on the monotonic clock; `Infinity` if only a change calls for more work. */
  | { readonly kind: 'done'; readonly againAt: number }
  | {
      readonly kind: 'retry';
      readonly againAt: number;
      readonly retryAfterMs?: number | undefined;
    };

export const QUEUE_LIMITS = {
  /** Each worker has one call in flight, so this also bounds the load on the API server. */
  workers: 16,
  /** However often a key changes, it starts no more often than this. */
  intervalMs: 50,
  firstBackoffMs: 100,
  /**
   * The longest delay of a retry. It is also how soon the annotation that allows an adoption is
   * noticed, because no watch covers that Lease.
   */
  maxBackoffMs: 10_000,
} as const;

interface Item {
  /** While `running` or `resting`, a change only marks the item. */
  phase: 'queued' | 'running' | 'resting' | 'sleeping';
  changed: boolean;
  failures: number;
  timer?: Timer;
}

/** Runs `work` for each key that changed: never twice at once, and once for any number of changes. */
export class WorkQueue {
  readonly #work: (key: string) => Promise<Outcome>;
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #items = new Map<string, Item>();
  readonly #queued = new Map<string, Item>();
  #running = 0;
  #closed = false;

  /** `work` must not reject. */
  constructor(work: (key: string) => Promise<Outcome>, clock: Clock, random: Random) {
    this.#work = work;
    this.#clock = clock;
    this.#random = random;
  }

  get depth(): number {
    return this.#queued.size;
  }

  add(key: string): void {
    if (this.#closed) return;
    const item = this.#items.get(key) ?? { phase: 'sleeping', changed: false, failures: 0 };
    this.#items.set(key, item);
    if (item.phase !== 'sleeping') {
      item.changed = true;
      return;
    }
    item.timer?.cancel();
    item.phase = 'queued';
    this.#queued.set(key, item);
    // Dispatch later, because the caller may be halfway through a batch of changes.
    queueMicrotask(() => this.#dispatch());
  }

  close(): void {
    this.#closed = true;
    for (const item of this.#items.values()) item.timer?.cancel();
    this.#queued.clear();
  }

  #dispatch(): void {
    for (const [key, item] of this.#queued) {
      if (this.#running >= QUEUE_LIMITS.workers) return;
      this.#queued.delete(key);
      void this.#run(key, item);
    }
  }

  async #run(key: string, item: Item): Promise<void> {
    const startedAt = this.#clock.now();
    item.phase = 'running';
    item.changed = false;
    this.#running += 1;
    const outcome = await this.#work(key);
    this.#running -= 1;
    if (this.#closed) return;

    const now = this.#clock.now();
    let { againAt } = outcome;
    let restMs = startedAt + QUEUE_LIMITS.intervalMs - now;
    item.failures = outcome.kind === 'retry' ? item.failures + 1 : 0;
    if (outcome.kind === 'retry') {
      const limits = { firstMs: QUEUE_LIMITS.firstBackoffMs, maxMs: QUEUE_LIMITS.maxBackoffMs };
      againAt = Math.min(
        againAt,
        now + backoffMs(limits, item.failures, this.#random.fraction() / 2),
      );
      restMs = Math.max(restMs, outcome.retryAfterMs ?? 0);
    }
    item.phase = 'resting';
    item.timer = this.#clock.after(restMs, () => this.#afterRest(key, item, againAt));
    this.#dispatch();
  }

  #afterRest(key: string, item: Item, againAt: number): void {
    item.phase = 'sleeping';
    const waitMs = againAt - this.#clock.now();
    if (item.changed || waitMs <= 0) this.add(key);
    else if (waitMs === Infinity) this.#items.delete(key);
    else item.timer = this.#clock.after(waitMs, () => this.add(key));
  }
}
