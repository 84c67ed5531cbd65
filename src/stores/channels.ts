import { type Driver, type Listener, within } from './driver.ts';

/** A silent connection is tested this often, and an unused one closed. */
const PING_MS = 5000;
const TIMEOUT_MS = 5000;
const RECONNECT_MS = { first: 50, max: 5000 } as const;

/** Told each message, and "" whenever some may have been missed. */
type Subscriber = (message: string) => void;

interface Line {
  readonly listener: Listener;
  /** Its calls, one after another. */
  queue: Promise<unknown>;
}

/** All of a store's subscriptions, on one connection that is replaced when it fails. */
export class Channels {
  readonly #driver: Driver;
  readonly #onTrouble: (error: unknown) => void;
  readonly #subscribers = new Map<string, Set<Subscriber>>();
  #line: Line | undefined;
  /** The next ping while there is a line, and else the next attempt to make one. */
  #timer: NodeJS.Timeout | undefined;
  #reconnectMs: number = RECONNECT_MS.first;

  constructor(driver: Driver, onTrouble: (error: unknown) => void) {
    this.#driver = driver;
    this.#onTrouble = onTrouble;
  }

  /** Returns how to unsubscribe. */
  subscribe(channel: string, subscriber: Subscriber): () => void {
    const subscribers = this.#subscribers.get(channel) ?? new Set();
    this.#subscribers.set(channel, subscribers.add(subscriber));
    if (this.#line) this.#listen(this.#line, channel);
    else if (!this.#timer) this.#connect();
    return () => {
      if (!subscribers.delete(subscriber) || subscribers.size > 0) return;
      this.#subscribers.delete(channel);
      const line = this.#line;
      if (line) this.#send(line, () => line.listener.unsubscribe(channel));
    };
  }

  close(): void {
    this.#subscribers.clear();
    this.#hangUp();
  }

  #connect(): void {
    this.#timer = undefined;
    if (this.#subscribers.size === 0) return;
    const listener = this.#driver.listener({
      onMessage: (channel, message) => this.#tell(channel, message),
      onError: (error) => this.#fail(line, error),
    });
    const line: Line = { listener, queue: Promise.resolve() };
    this.#line = line;
    this.#send(line, () => listener.connect());
    for (const channel of this.#subscribers.keys()) this.#listen(line, channel);
    this.#timer = setInterval(() => this.#ping(line), PING_MS).unref();
  }

  #listen(line: Line, channel: string): void {
    this.#send(line, async () => {
      await line.listener.subscribe(channel);
      this.#tell(channel, '');
    });
  }

  #ping(line: Line): void {
    if (this.#subscribers.size === 0) {
      this.#hangUp();
      return;
    }
    this.#send(line, async () => {
      await line.listener.ping();
      this.#reconnectMs = RECONNECT_MS.first;
    });
  }

  #tell(channel: string, message: string): void {
    for (const subscriber of this.#subscribers.get(channel) ?? []) subscriber(message);
  }

  #send(line: Line, call: () => Promise<unknown>): void {
    line.queue = line.queue
      .then(() => line === this.#line && within(TIMEOUT_MS, call()))
      .catch((error: unknown) => this.#fail(line, error));
  }

  #fail(line: Line, error: unknown): void {
    if (line !== this.#line) return;
    this.#hangUp();
    this.#onTrouble(error);
    const delayMs = this.#reconnectMs * (1 - Math.random() / 2);
    this.#reconnectMs = Math.min(2 * this.#reconnectMs, RECONNECT_MS.max);
    this.#timer = setTimeout(() => this.#connect(), delayMs).unref();
  }

  #hangUp(): void {
    const line = this.#line;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#line = undefined;
    line?.listener.close();
  }
}
