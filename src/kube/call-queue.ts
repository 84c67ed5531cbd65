/**
 * Lets a limited number of calls run at once, the urgent ones first. Node's agent has a queue too,
 * but it has no order of urgency, and after a fault it opens a connection for every call in it.
 */
export class CallQueue {
  readonly #limit: number;
  readonly #running = new Set<object>();
  readonly #urgent = new Set<() => void>();
  readonly #ordinary = new Set<() => void>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** Whether a call that enters now has to wait. */
  get busy(): boolean {
    return this.#running.size >= this.#limit || this.#urgent.size + this.#ordinary.size > 0;
  }

  /** Calls `start` when its turn comes, which may be at once. It must be a new function each time. */
  enter(start: () => void, urgent: boolean): void {
    if (this.busy) (urgent ? this.#urgent : this.#ordinary).add(start);
    else this.#run(start);
  }

  /** Ends the turn of `start`, or takes it out of the queue if its turn has not come. */
  leave(start: () => void): void {
    this.#urgent.delete(start);
    this.#ordinary.delete(start);
    // The agent gets the call's connection back in the next tick, and the next call should use it.
    if (this.#running.delete(start)) process.nextTick(() => this.#advance());
  }

  #advance(): void {
    for (const waiting of [this.#urgent, this.#ordinary]) {
      for (const start of waiting) {
        if (this.#running.size >= this.#limit) return;
        waiting.delete(start);
        this.#run(start);
      }
    }
  }

  #run(start: () => void): void {
    this.#running.add(start);
    start();
  }
}
