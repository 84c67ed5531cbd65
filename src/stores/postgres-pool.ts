import pg from 'pg';
import { within } from './driver.ts';
import type { StoreUrl } from './url.ts';

/** Also ends, on the server, a statement whose caller has given up. */
const LONGEST_WAIT_MS = 10_000;

/**
 * The functions rely on each statement seeing what was committed before it. And a commit must be
 * flushed: PostgreSQL recovers from the crash of one of its processes without a restart.
 */
const SESSION = `SET default_transaction_isolation = 'read committed';
  SET statement_timeout = ${LONGEST_WAIT_MS};
  SELECT set_config('synchronous_commit', 'local', false)
    WHERE current_setting('synchronous_commit') = 'off'`;

export function clientConfig(url: StoreUrl): pg.ClientConfig {
  const { host, port, database, user, password, tls, options } = url;
  return {
    host,
    port,
    database,
    user,
    password,
    options,
    ssl: tls ?? false,
    application_name: 'leasehold',
    keepAlive: true,
    connectionTimeoutMillis: LONGEST_WAIT_MS,
  };
}

/** A bounded pool whose calls end in time, and never use a connection from before a failure. */
export class PostgresPool {
  readonly #pool: pg.Pool;
  /** How many failures there had been when each connection was made. */
  readonly #born = new WeakMap<pg.PoolClient, number>();
  #failures = 0;

  constructor(url: StoreUrl) {
    this.#pool = new pg.Pool({ ...clientConfig(url), max: url.poolSize, allowExitOnIdle: true });
    // A broken connection leaves the pool, and fails the call that is using it, if any.
    this.#pool.on('error', () => undefined);
    this.#pool.on('connect', (client) => client.on('error', () => undefined));
  }

  async use<T>(timeoutMs: number, work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    const client = await this.#take(deadline);
    try {
      if (!this.#born.has(client)) {
        this.#born.set(client, this.#failures);
        await within(deadline - performance.now(), client.query(SESSION));
      }
      const result = await within(deadline - performance.now(), work(client));
      client.release();
      return result;
    } catch (error) {
      if (this.#born.get(client) === this.#failures) this.#failures += 1;
      client.release(true);
      throw error;
    }
  }

  close(): void {
    if (!this.#pool.ending) void this.#pool.end();
  }

  async #take(deadline: number): Promise<pg.PoolClient> {
    for (;;) {
      const taking = this.#pool.connect();
      const client = await within(deadline - performance.now(), taking).catch((error: unknown) => {
        taking.then(
          (late) => late.release(),
          () => undefined,
        );
        throw error;
      });
      if ((this.#born.get(client) ?? this.#failures) === this.#failures) return client;
      client.release(true);
    }
  }
}
