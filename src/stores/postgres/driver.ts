import { randomUUID } from 'node:crypto';
import pg from 'pg';
import {
  type AnnotateCall,
  type AnnotateReply,
  type Driver,
  type Finding,
  type Guard,
  type KeyCall,
  type KeyReply,
  type Listener,
  type ListenerEvents,
  NewerFormat,
  STORE_FORMAT,
  type ScanCall,
  type ScanReply,
  type SpaceRow,
  Unsupported,
} from '../driver.ts';
import { isKeyHash } from '../stored-key.ts';
import { annotateQuery } from './annotate.ts';
import { connect } from './connection.ts';
import { PostgresPool } from './pool.ts';
import { scanSpace } from './scan.ts';
import { SCHEMA, WIDEN } from './schema.ts';
import type { StoreUrl } from '../url.ts';

const COLLECT_EVERY_MS = 30_000;
const COLLECT_TIMEOUT_MS = 10_000;

/** SQLSTATE: no such table or function. */
const MISSING = /^(42P01|42883)$/;

/** SQLSTATE: a wrong user or password, no such database or schema, a missing privilege. */
const REFUSALS = /^(28...|3D000|3F000|42501)$/;

/** SQLSTATE: a number is too large for its type. */
const OVERFLOW = /^22003$/;

/** Puts off a record's expiry. It writes only when half of the time is used up. */
const KEEP = `UPDATE leasehold_keys SET expires_at = now() + $3 * interval '1 ms'
  WHERE space = $1 AND key = $2 AND expires_at < now() + $3 * interval '0.5 ms'`;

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

/** Whether all tables and functions exist. Throws if they are of another format. */
async function isInstalled(client: pg.ClientBase): Promise<boolean> {
  const [found] = (await client.query<{ versioned: boolean; whole: boolean }>(INSTALLED)).rows;
  if (!found?.versioned) return false;
  const sql = 'SELECT max(format) AS format FROM leasehold_format';
  const format = (await client.query<{ format: number | null }>(sql)).rows[0]?.format ?? undefined;
  if (format !== undefined && format !== STORE_FORMAT) throw new NewerFormat(format);
  return found.whole && format !== undefined;
}

/**
 * Runs a statement. If a version overflows the bigint columns of an earlier release, it widens them
 * and tries again. Widening needs the tables' owner and pauses all grants, so it isn't done sooner.
 */
async function widening<T>(client: pg.ClientBase, statement: () => Promise<T>): Promise<T> {
  try {
    return await statement();
  } catch (error) {
    if (!hasCode(error, OVERFLOW)) throw error;
  }
  try {
    await client.query(WIDEN);
  } catch (error) {
    if (!hasCode(error, REFUSALS)) throw error;
    throw new Unsupported(
      "this cluster's versions don't fit its tables, and this user may not widen them. " +
        "Take one key with the tables' owner in the URL",
    );
  }
  return statement();
}

/**
 * The driver for PostgreSQL. Each statement is a transaction of its own, so that no row stays
 * locked while a sidecar is paused.
 */
export class PostgresDriver implements Driver {
  readonly #url: StoreUrl;
  readonly #pool: PostgresPool;
  #collector: NodeJS.Timeout | undefined;
  /** When the last expiring record that this process wrote will have expired. */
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
      const { rows } = await this.#pool.use(timeoutMs, async (client) => {
        if (verb === 'watch' && keepMs > 0) await client.query(KEEP, [space, key, keepMs]);
        return widening(client, () => client.query(query));
      });
      this.#collectUntil = Math.max(this.#collectUntil, performance.now() + keepMs);
      // The first collection runs at once, or a short-lived process such as `leasehold run` would
      // never collect.
      this.#collector ??= this.#collectIn(0);
      return rows[0] as unknown as KeyReply;
    } catch (error) {
      if (hasCode(error, MISSING)) return ['unbound'];
      throw error;
    }
  }

  async annotate(call: AnnotateCall, timeoutMs: number): Promise<AnnotateReply> {
    const deadline = performance.now() + timeoutMs;
    try {
      const { rows } = await this.#pool.use(timeoutMs, (client) =>
        widening(client, () => client.query(annotateQuery(call))),
      );
      if (rows[0]) return rows[0] as unknown as AnnotateReply;
    } catch (error) {
      if (hasCode(error, MISSING)) return ['unbound'];
      throw error;
    }
    // A read tells whether it was the guard or the record that didn't match.
    const read = { ...call, verb: 'read', version: '0', document: '', keepMs: 0 } as const;
    return this.call(read, deadline - performance.now());
  }

  async scan(call: ScanCall, timeoutMs: number): Promise<ScanReply> {
    if (call.cursor !== undefined && !isKeyHash(call.cursor)) return { kind: 'bad-cursor' };
    try {
      return await this.#pool.use(timeoutMs, (client) => scanSpace(client, call));
    } catch (error) {
      if (hasCode(error, MISSING)) return { kind: 'unbound' };
      throw error;
    }
  }

  listener({ onMessage, onError }: ListenerEvents): Listener {
    const closing = new AbortController();
    const ready = connect(this.#url, closing.signal).then((client) =>
      client
        .on('error', onError)
        .on('notification', ({ channel, payload = '' }) => onMessage(channel, payload)),
    );
    ready.catch(() => undefined);
    const query = async (sql: string): Promise<unknown> => (await ready).query(sql);
    return {
      connect: () => ready,
      subscribe: (channel) => query(`LISTEN ${pg.escapeIdentifier(channel)}`),
      unsubscribe: (channel) => query(`UNLISTEN ${pg.escapeIdentifier(channel)}`),
      ping: () => query('SELECT'),
      close: () => {
        closing.abort();
        ready.then((client) => client.end()).catch(() => undefined);
      },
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
      const [row] = (await widening(client, () => client.query<SpaceRow>(sql, values))).rows;
      if (!row) throw new Error('it was emptied during the call');
      return row;
    });
  }

  #collectIn(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => void this.#collect(), delayMs).unref();
  }

  /**
   * Deletes expired records, which PostgreSQL doesn't do by itself. After a failure they only take
   * up space until the next collection.
   */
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
