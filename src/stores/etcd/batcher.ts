/** etcd allows 128 operations and 1.5 MiB in a transaction by default. A character may take 3 bytes. */
const MOST = { items: 48, characters: 256 * 1024 } as const;

export interface Item<T> {
  readonly request: T;
  /** Two items that write one key can't share a transaction. */
  readonly writes?: string;
  readonly characters?: number;
}

type Waiting<T, R> = Item<T> & Pick<PromiseWithResolvers<R>, 'resolve' | 'reject'>;

/** Sends one batch at a time, of all the calls that wait, so that they share a round of consensus. */
export class Batcher<T, R> {
  readonly #send: (requests: T[]) => Promise<R[]>;
  #waiting: Waiting<T, R>[] = [];
  #sending = false;

  /** `send` answers each request, in order. */
  constructor(send: (requests: T[]) => Promise<R[]>) {
    this.#send = send;
  }

  add(item: Item<T>): Promise<R> {
    return new Promise((resolve, reject) => {
      if (this.#waiting.push({ ...item, resolve, reject }) === 1) setImmediate(() => this.#flush());
    });
  }

  #flush(): void {
    if (this.#sending || this.#waiting.length === 0) return;
    const batch = this.#take();
    this.#sending = true;
    void this.#send(batch.map(({ request }) => request))
      .then((replies) => batch.forEach(({ resolve }, index) => resolve(replies[index] as R)))
      .catch((error: unknown) => batch.forEach(({ reject }) => reject(error)))
      .then(() => {
        this.#sending = false;
        if (this.#waiting.length > 0) setImmediate(() => this.#flush());
      });
  }

  #take(): Waiting<T, R>[] {
    const written = new Set<string>();
    let [count, total] = [0, 0];
    for (const { writes, characters = 0 } of this.#waiting) {
      total += characters;
      const isFull = count === MOST.items || (count > 0 && total > MOST.characters);
      if (isFull || (writes !== undefined && written.has(writes))) break;
      if (writes !== undefined) written.add(writes);
      count += 1;
    }
    return this.#waiting.splice(0, count);
  }
}
