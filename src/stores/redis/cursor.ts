// SCAN gives keys in batches of no fixed size or order, and can go on only from the start of one. So
// where a page ends inside a batch, its cursor also names the keys of that batch that it has given.
import type { ScanReply } from '../driver.ts';

/** This much of a key's hash tells it from the others of a batch. */
const PREFIX_LENGTH = 16;

const CURSOR = new RegExp(`^\\d{1,19}(\\.[0-9a-f]{${PREFIX_LENGTH}})*$`);

export interface Position {
  /** SCAN's cursor at the start of the batch. */
  readonly batch: string;
  /** The starts of the hashes to pass over. */
  readonly given: readonly string[];
}

export type Found = readonly [batch: string, keyHash: string, uid: string, document: string];

export function parseCursor(cursor = '0'): Position | undefined {
  const [batch = '', ...given] = cursor.split('.');
  return CURSOR.test(cursor) ? { batch, given } : undefined;
}

/** Cuts what a scan from `start` has found down to `limit`. `end` is SCAN's cursor after it. */
export function pageOf(start: Position, found: Found[], end: string, limit: number): ScanReply {
  const prefixOf = ([, keyHash]: Found): string => keyHash.slice(0, PREFIX_LENGTH);
  const fresh = found.filter((one) => !start.given.includes(prefixOf(one)));
  const page = fresh.slice(0, limit);
  const records = page.map(([, ...record]) => record);
  const batch = fresh[limit]?.[0];
  if (batch === undefined) return { kind: 'records', records, next: end === '0' ? undefined : end };
  const given = page.filter((one) => one[0] === batch).map(prefixOf);
  const next = [batch, ...(batch === start.batch ? start.given : []), ...given].join('.');
  return { kind: 'records', records, next };
}
