import { Dice } from './dice.ts';

export interface Violation {
  readonly check: string;
  readonly detail: string;
}

class Event {
  readonly at: number;
  readonly order: number;
  action: (() => void) | undefined;

  constructor(at: number, order: number, action: () => void) {
    this.at = at;
    this.order = order;
    this.action = action;
  }

  cancel(): void {
    this.action = undefined;
  }

  precedes(other: Event): boolean {
    return this.at < other.at || (this.at === other.at && this.order < other.order);
  }
}

/** True time, which no participant can read, and all that is yet to happen in it. */
export class Timeline {
  now = 0;
  readonly seed: number;
  readonly dice: Dice;
  readonly lines: string[] = [];
  /** Call it as `trace?.(...)`, so that a run without a trace builds no text. */
  readonly trace: ((who: string, what: string) => void) | undefined;
  /** How often each kind of fault and of outcome occurred. */
  readonly counts = new Map<string, number>();
  /** The first one. Nothing runs after it. */
  violation: Violation | undefined;
  /** How often the clock was read since time last moved, which gives away a loop without end. */
  readings = 0;
  readonly #heap: Event[] = [];
  #order = 0;

  constructor(seed: number, traced = false) {
    this.seed = seed;
    this.dice = new Dice(seed);
    if (!traced) return;
    this.trace = (who, what) =>
      this.lines.push(`${(this.now / 1000).toFixed(3).padStart(8)}  ${who.padEnd(10)} ${what}`);
  }

  count(name: string): void {
    this.counts.set(name, (this.counts.get(name) ?? 0) + 1);
  }

  fail(check: string, detail: string): void {
    if (this.violation) return;
    this.violation = { check, detail };
    this.trace?.('VIOLATION', `${check}: ${detail}`);
  }

  after(delayMs: number, action: () => void): Event {
    const event = new Event(this.now + Math.max(0, delayMs), this.#order++, action);
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && event.precedes(heap[(index - 1) >> 1]!); index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1]!;
    }
    heap[index] = event;
    return event;
  }

  /** Runs events, each with all the microtasks that it causes, for `durationMs` or until `done`. */
  run(durationMs: number, done?: () => boolean): Promise<void> {
    const until = this.now + durationMs;
    return new Promise((resolve) => {
      // A tick that a microtask queues runs when no microtask is left, and costs no system call.
      const settled = Promise.resolve();
      const tick = () => process.nextTick(step);
      const step = () => {
        if (this.violation || done?.()) return resolve();
        const event = this.#take(until);
        if (event?.at !== this.now) this.readings = 0;
        this.now = event?.at ?? until;
        if (!event) return resolve();
        try {
          event.action?.();
        } catch (error) {
          this.fail('exception', String((error as Error).stack));
        }
        void settled.then(tick);
      };
      void settled.then(tick);
    });
  }

  #take(until: number): Event | undefined {
    const heap = this.#heap;
    while (heap[0] && heap[0].at <= until) {
      const first = heap[0];
      const last = heap.pop()!;
      let index = 0;
      for (let child = 1; child < heap.length; child = 2 * index + 1) {
        if (heap[child + 1]?.precedes(heap[child]!)) child += 1;
        if (!heap[child]!.precedes(last)) break;
        heap[index] = heap[child]!;
        index = child;
      }
      if (heap.length > 0) heap[index] = last;
      if (first.action) return first;
    }
    return undefined;
  }
}
