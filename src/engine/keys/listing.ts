import { decode } from '../../lock/codec.ts';
import { describeHolders, describeWaiters } from '../../lock/describe.ts';
import { invalid } from '../../protocol/errors.ts';
import type { KeyInfo, KeyPage } from '../../protocol/keys.ts';
import type { Policy } from '../../protocol/wire.ts';
import type { KeyDirectory, ScanRequest, Scanned, StoredKey } from '../directory.ts';
import { toLockError } from '../record/retry.ts';

/** The most calls to the store for one page, however many idle records lie between its keys. */
const SCANS_PER_PAGE = 10;

const CALL = { timeoutMs: 5000 } as const;

/** Where one lock's keys can be listed at present, and the policy that they are under. */
export interface KeySource {
  readonly lock: string;
  readonly policy: Policy;
  readonly directory: KeyDirectory;
}

/** Text that was stored before the lock began to hide it isn't shown either. */
export function shownText({ key }: StoredKey, policy: Policy | undefined): string | undefined {
  return policy?.hideKeyText ? undefined : key;
}

export function describeKey(stored: StoredKey, policy: Policy): KeyInfo {
  const name = { key: shownText(stored, policy) ?? null, keyHash: stored.keyHash };
  const decoded = decode(stored, policy);
  if (decoded.kind === 'unreadable') {
    return { ...name, holders: [], waiters: [], unreadable: decoded.detail };
  }
  const { record } = decoded;
  return { ...name, holders: describeHolders(record), waiters: describeWaiters(record) };
}

/** Makes one call to the store. Throws a `LockError` if it fails. */
export async function scanKeys(source: KeySource, request: ScanRequest): Promise<Scanned> {
  const outcome = await source.directory.scan(source.lock, request, CALL);
  if (outcome.kind === 'failed') throw toLockError(outcome);
  if (outcome.kind === 'scanned') return outcome;
  throw invalid('continue', "is not from a page of this lock's keys. Start again without it.");
}

export async function pageOfKeys(source: KeySource, request: ScanRequest): Promise<KeyPage> {
  const keys = new Map<string, KeyInfo>();
  let { cursor } = request;
  for (let scans = 0; scans < SCANS_PER_PAGE && keys.size < request.limit; scans++) {
    const scanned = await scanKeys(source, { cursor, limit: request.limit - keys.size });
    for (const stored of scanned.keys) keys.set(stored.keyHash, describeKey(stored, source.policy));
    cursor = scanned.next;
    if (cursor === undefined) break;
  }
  return { keys: [...keys.values()], continue: cursor };
}
