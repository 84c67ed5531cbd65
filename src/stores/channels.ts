import { backoffMs } from '../backoff.ts';
import { type Driver, type Listener, within } from './driver.ts';

/** How often the connection is pinged, or closed if it has no subscribers left. */
const PING_MS = 5000;
const TIMEOUT_MS = 5000;
const RECONNECT = { firstMs: 50, maxMs: 5000 };

/** Called with each message, and with "" whenever messages may have been missed. */
type Subscriber = (message: string) => void;

interface Connection {
  readonly listener: Listener;
  /** Settles after the last call that was queued. The listener takes one call at a time. */
  queue: Promise<unknown>;
}

/** All of a store's subscriptions, on one connection that is replaced when it fails. */
export class Channels {
  readonly #driver: Driver;
  readonly #onTrouble: (error: unknown) => void;
  readonly #subscribers = new Map<string, Set<Subscriber>>();
  #connection: Connection | undefined;
  /** Times the next ping while there is a connection, and otherwise the next attempt to connect. */
  #timer: NodeJS.Timeout | undefined;
  #failures = 0;

  constructor(driver: Driver, onTrouble: (error: unknown) => void) {
    this.#driver = driver;
    this.#onTrouble = onTrouble;
  }

  /** Returns a function that unsubscribes. */
  subscribe(channel: string, subscriber: Subscriber): () => void {
    const subscribers = this.#subscribers.get(channel) ?? new Set();
    this.#subscribers.set(channel, subscribers.add(subscriber));
    if (this.#connection) this.#listen(this.#connection, channel);
    else if (!this.#timer) this.#connect();
    return () => {
      if (!subscribers.delete(subscriber) || subscribers.size > 0) return;
      this.#subscribers.delete(channel);
      const connection = this.#connection;
      if (connection) this.#send(connection, () => connection.listener.unsubscribe(channel));
    };
  }

  close(): void {
    this.#subscribers.clear();
    this.#disconnect();
  }

  #connect(): void {
    this.#timer = undefined;
    if (this.#subscribers.size === 0) return;
    const listener = this.#driver.listener({
      onMessage: (channel, message) => this.#tell(channel, message),
      onError: (error) => this.#fail(connection, error),
    });
    const connection: Connection = { listener, queue: Promise.resolve() };
    this.#connection = connection;
    this.#send(connection, () => listener.connect());
    for (const channel of this.#subscribers.keys()) this.#listen(connection, channel);
    this.#timer = setInterval(() => this.#ping(connection), PING_MS).unref();
  }

  #listen(connection: Connection, channel: string): void {
    this.#send(connection, async () => {
      await connection.listener.subscribe(channel);
      this.#tell(channel, '');
    });
  }

  #ping(connection: Connection): void {
    if (this.#subscribers.size === 0) {
      this.#disconnect();
      return;
    }
    this.#send(connection, async () => {
      await connection.listener.ping();
      this.#failures = 0;
    });
  }

  #tell(channel: string, message: string): void {
    for (const subscriber of this.#subscribers.get(channel) ?? []) subscriber(message);
  }

  #send(connection: Connection, call: () => Promise<unknown>): void {
    connection.queue = connection.queue
      .then(() => connection === this.#connection && within(TIMEOUT_MS, call()))
      .catch((error: unknown) => this.#fail(connection, error));
  }

  #fail(connection: Connection, error: unknown): void {
    if (connection !== this.#connection) return;
    this.#disconnect();
    this.#onTrouble(error);
    const delayMs = backoffMs(RECONNECT, ++this.#failures, Math.random());
    this.#timer = setTimeout(() => this.#connect(), delayMs).unref();
  }

  #disconnect(): void {
    const connection = this.#connection;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#connection = undefined;
    connection?.listener.close();
  }
}
