import { randomUUID } from 'node:crypto';
import pg from 'pg';
import {
  type Driver,
  type Finding,
  type Guard,
  type KeyCall,
  type KeyReply,
  type Listener,
  type ListenerEvents,
  NewerFormat,
  STORE_FORMAT,
  type SpaceRow,
} from './driver.ts';
import { PostgresPool, clientConfig } from './postgres-pool.ts';
import { SCHEMA } from './postgres-schema.ts';
import type { StoreUrl } from './url.ts';

const COLLECT_EVERY_MS = 30_000;
const COLLECT_TIMEOUT_MS = 10_000;

/** SQLSTATE: no such table or function. */
const MISSING = /^(42P01|42883)$/;

/** SQLSTATE: a wrong user or password, no such database or schema, a missing privilege. */
const REFUSALS = /^(28...|3D000|3F000|42501)$/;

const INSTALLED = `SELECT to_regclass('leasehold_format') IS NOT NULL AS versioned,
  num_nulls(to_regclass('leasehold_spaces'), to_regclass('leasehold_keys'),
    to_regproc('leasehold_run'), to_regproc('leasehold_space'), to_regproc('leasehold_key'),
    to_regproc('leasehold_collect')) = 0 AS whole`;

const SETTINGS = `SELECT split_part(current_setting('server_version'), ' ', 1) AS version,
  pg_is_in_recovery() AS standby,
  coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AS "mayCreate"`;

function hasCode(error: unknown, codes: RegExp): boolean {
  return error instanceof pg.DatabaseError && codes.test(error.code ?? '');
}

/** Throws if what is there has another format. */
async function isInstalled(client: pg.ClientBase): Promise<boolean> {
  const [found] = (await client.query<{ versioned: boolean; whole: boolean }>(INSTALLED)).rows;
  if (!found?.versioned) return false;
  const sql = 'SELECT max(format) AS format FROM leasehold_format';
  const format = (await client.query<{ format: number | null }>(sql)).rows[0]?.format ?? undefined;
  if (format !== undefined && format !== STORE_FORMAT) throw new NewerFormat(format);
  return found.whole && format !== undefined;
}

/** PostgreSQL. Each call is one statement, so nothing stays locked while a sidecar is paused. */
export class PostgresDriver implements Driver {
  readonly #url: StoreUrl;
  readonly #pool: PostgresPool;
  #collector: NodeJS.Timeout | undefined;
  /** By then, all that this process wrote has expired, if it ever does. */
  #collectUntil = -Infinity;

  constructor(url: StoreUrl) {
    this.#url = url;
    this.#pool = new PostgresPool(url);
  }

  identify(space: string, newId: string, timeoutMs: number): Promise<SpaceRow> {
    return this.#space([space, newId, null, null, null, null], timeoutMs);
  }

  activate({ space, id, run, pin }: Guard, floor: string, timeoutMs: number): Promise<SpaceRow> {
    return this.#space([space, randomUUID(), id, run, pin, floor], timeoutMs);
  }

  async call(call: KeyCall, timeoutMs: number): Promise<KeyReply> {
    const { verb, guard, key, version, document, keepMs, channel } = call;
    const { space, id, run, pin } = guard;
    const query = {
      name: 'leasehold_key',
      text: 'SELECT * FROM leasehold_key($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)',
      values: [verb, space, id, run, pin, key, version, document, keepMs, channel],
      rowMode: 'array' as const,
    };
    try {
      const { rows } = await this.#pool.use(timeoutMs, (client) => client.query(query));
      this.#collectUntil = Math.max(this.#collectUntil, performance.now() + keepMs);
      // At once the first time, or a process as short-lived as `leasehold run` never would.
      this.#collector ??= this.#collectIn(0);
      return rows[0] as unknown as KeyReply;
    } catch (error) {
      if (hasCode(error, MISSING)) return ['unbound'];
      throw error;
    }
  }

  listener({ onMessage, onError }: ListenerEvents): Listener {
    const client = new pg.Client(clientConfig(this.#url));
    client.on('error', onError);
    client.on('notification', ({ channel, payload = '' }) => onMessage(channel, payload));
    return {
      connect: () => client.connect(),
      subscribe: (channel) => client.query(`LISTEN ${pg.escapeIdentifier(channel)}`),
      unsubscribe: (channel) => client.query(`UNLISTEN ${pg.escapeIdentifier(channel)}`),
      ping: () => client.query('SELECT'),
      close: () => void client.end().catch(() => undefined),
    };
  }

  inspect(timeoutMs: number): Promise<{ product: string; risks: Finding[] }> {
    return this.#pool.use(timeoutMs, async (client) => {
      const [found = {}] = (await client.query<Record<string, string | boolean>>(SETTINGS)).rows;
      const risks: Finding[] = [];
      const report = (detail: string): number => risks.push({ level: 'error', detail });
      if (found.standby) report('is a standby. Give the address of the primary.');
      if (!(await isInstalled(client)) && !found.mayCreate) {
        report("has no tables yet, and this user can't make them. Grant CREATE on its schema.");
      }
      return { product: `PostgreSQL ${found.version}`, risks };
    });
  }

  isRefusal(error: unknown): boolean {
    return hasCode(error, REFUSALS);
  }

  close(): void {
    this.#collectUntil = -Infinity;
    clearTimeout(this.#collector);
    this.#pool.close();
  }

  #space(values: (string | null)[], timeoutMs: number): Promise<SpaceRow> {
    return this.#pool.use(timeoutMs, async (client) => {
      if (!(await isInstalled(client))) await client.query(SCHEMA);
      const sql = 'SELECT * FROM leasehold_space($1, $2, $3, $4, $5, $6)';
      const [row] = (await client.query<SpaceRow>(sql, values)).rows;
      if (!row) throw new Error('it was emptied during the call');
      return row;
    });
  }

  #collectIn(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => void this.#collect(), delayMs).unref();
  }

  /** PostgreSQL expires nothing by itself. A failure costs only space, until the next time. */
  async #collect(): Promise<void> {
    const isLast = performance.now() > this.#collectUntil;
    const more = await this.#pool
      .use(COLLECT_TIMEOUT_MS, (client) =>
        client.query<{ more: boolean }>('SELECT leasehold_collect() AS more'),
      )
      .then(
        ({ rows }) => rows[0]?.more,
        () => false,
      );
    const delayMs = more ? 0 : COLLECT_EVERY_MS * (1 - Math.random() / 2);
    this.#collector = more || !isLast ? this.#collectIn(delayMs) : undefined;
  }
}
