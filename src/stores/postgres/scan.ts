import type pg from 'pg';
import { IDLE_STATE, SCANNED_RECORDS, type ScanCall, type ScanReply } from '../driver.ts';

/**
 * Walks the primary key, and so needs no index of its own and no change to an earlier release's
 * tables. It gives no row if the guard doesn't match.
 */
const SCAN = `
WITH seen AS (
  SELECT key, strpos(document, $6) = 0 AS wanted FROM leasehold_keys
    WHERE space = $1 AND key > $5 ORDER BY key LIMIT ${SCANNED_RECORDS}
), found AS (
  SELECT key FROM seen WHERE wanted ORDER BY key LIMIT $7
)
SELECT (SELECT max(key) FROM seen HAVING count(*) = ${SCANNED_RECORDS}) AS last,
    (SELECT json_agg(json_build_array(key, uid::text, document) ORDER BY key) FROM leasehold_keys
      WHERE space = $1 AND key = ANY (ARRAY(SELECT key FROM found))) AS records
  FROM leasehold_spaces
  WHERE space = $1 AND id = $2 AND run = $3 AND $3 = leasehold_run() AND pin = $4::numeric`;

interface Row {
  /** The last key that was looked at, unless the space has no more. */
  readonly last: string | null;
  readonly records: [keyHash: string, uid: string, document: string][] | null;
}

/** The cursor is the hash after which to go on. */
export async function scanSpace(client: pg.ClientBase, call: ScanCall): Promise<ScanReply> {
  const { guard, cursor = '', limit } = call;
  const values = [guard.space, guard.id, guard.run, guard.pin, cursor, IDLE_STATE, limit + 1];
  const [row] = (await client.query<Row>(SCAN, values)).rows;
  if (!row) return { kind: 'unbound' };
  const found = row.records ?? [];
  const records = found.slice(0, limit);
  const next = found.length > limit ? records.at(-1)?.[0] : (row.last ?? undefined);
  return { kind: 'records', records, next };
}
