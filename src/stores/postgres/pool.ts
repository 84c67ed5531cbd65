import { setMaxListeners } from 'node:events';
import type pg from 'pg';
import { within } from '../driver.ts';
import { connect } from './connection.ts';
import type { StoreUrl } from '../url.ts';

/** The server ends a statement after this long, by when its caller has given up. */
const LONGEST_WAIT_MS = 10_000;

/** An unused connection is closed after this long, because a server has only a few for all pods. */
const IDLE_MS = 10_000;

/**
 * The settings of each connection. The functions in `schema.ts` need each statement to see what was
 * committed before it. Commits must also be flushed to disk, because PostgreSQL recovers from the
 * crash of one of its processes without a restart, so lost writes would go unnoticed.
 */
const SESSION = `SET default_transaction_isolation = 'read committed';
  SET statement_timeout = ${LONGEST_WAIT_MS};
  SELECT set_config('synchronous_commit', 'local', false)
    WHERE current_setting('synchronous_commit') = 'off'`;

interface Connection {
  /** The package's types leave out `ref` and `unref`. */
  readonly client: pg.Client & { ref(): void; unref(): void };
  /**
   * The pool's count of failures when the connection was made. It isn't reused after a later one.
   */
  readonly generation: number;
  idleTimer?: NodeJS.Timeout;
}

type Taker = (connection: Connection | Promise<Connection>) => void;

/**
 * A bounded pool whose calls end in time, and never use a connection from before a failure. The
 * pool of the `pg` package won't do, because it can't fall back from one transport to another.
 */
export class PostgresPool {
  readonly #url: StoreUrl;
  readonly #closing = new AbortController();
  readonly #open = new Set<Connection>();
  /** The idle connections. The newest is used first, so that the others can time out. */
  #idle: Connection[] = [];
  readonly #takers = new Set<Taker>();
  #opening = 0;
  #failures = 0;

  constructor(url: StoreUrl) {
    this.#url = url;
    setMaxListeners(url.poolSize, this.#closing.signal);
  }

  async use<T>(timeoutMs: number, work: (client: pg.Client) => Promise<T>): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    const connection = await this.#take(timeoutMs);
    try {
      const result = await within(deadline - performance.now(), work(connection.client));
      this.#giveBack(connection);
      return result;
    } catch (error) {
      if (connection.generation === this.#failures) {
        this.#failures += 1;
        this.#drop(...this.#idle);
      }
      this.#drop(connection);
      throw error;
    }
  }

  /** Calls that have a connection run to their end. */
  close(): void {
    this.#closing.abort(new Error('it is closed'));
    this.#drop(...this.#idle);
  }

  async #take(timeoutMs: number): Promise<Connection> {
    let taker!: Taker;
    const taking = new Promise<Connection>((resolve) => (taker = resolve));
    this.#takers.add(taker);
    this.#serve();
    try {
      return await within(timeoutMs, taking);
    } catch (error) {
      this.#takers.delete(taker);
      // A connection that took too long for this call still serves the next.
      taking.then(
        (late) => this.#giveBack(late),
        () => undefined,
      );
      throw error;
    }
  }

  #serve(): void {
    for (const taker of this.#takers) {
      const idle = this.#idle.pop();
      if (!idle && this.#open.size + this.#opening >= this.#url.poolSize) return;
      this.#takers.delete(taker);
      clearTimeout(idle?.idleTimer);
      idle?.client.ref();
      taker(idle ?? this.#connect());
    }
  }

  async #connect(): Promise<Connection> {
    this.#opening += 1;
    let client: Connection['client'] | undefined;
    try {
      client = (await connect(this.#url, this.#closing.signal)) as Connection['client'];
      await within(LONGEST_WAIT_MS, client.query(SESSION));
      const connection = { client, generation: this.#failures };
      this.#open.add(connection);
      client.on('error', () => this.#drop(connection));
      return connection;
    } catch (error) {
      void client?.end();
      throw error;
    } finally {
      this.#opening -= 1;
      this.#serve();
    }
  }

  #giveBack(connection: Connection): void {
    const isSound = this.#open.has(connection) && connection.generation === this.#failures;
    if (!isSound || this.#closing.signal.aborted) {
      this.#drop(connection);
      return;
    }
    // An idle connection doesn't keep the process alive.
    connection.client.unref();
    connection.idleTimer = setTimeout(() => this.#drop(connection), IDLE_MS).unref();
    this.#idle.push(connection);
    this.#serve();
  }

  #drop(...connections: Connection[]): void {
    this.#idle = this.#idle.filter((idle) => !connections.includes(idle));
    for (const connection of connections) {
      clearTimeout(connection.idleTimer);
      if (this.#open.delete(connection)) void connection.client.end();
    }
    this.#serve();
  }
}
