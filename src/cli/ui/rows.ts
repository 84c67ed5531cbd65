// Sums up a lock or a key in one row, with what `doctor` would say of it.
import type { Kind, Problem, Query, Row, Rows } from '../../console/views.ts';
import { ROWS } from '../../console/views.ts';
import type { StoredKey } from '../../engine/directory.ts';
import { type Decoded, decode } from '../../lock/codec.ts';
import { NO_RECORD } from '../../lock/document.ts';
import { permitsUsed } from '../../lock/order.ts';
import { type LockRecord, isHeldOrAwaited } from '../../lock/record.ts';
import { ANNOTATION, LEASE_STORE } from '../../protocol/names.ts';
import type { Policy } from '../../protocol/wire.ts';
import { type Lease, copyOf } from '../../stores/lease/object.ts';
import { hashOfKey, verifiedKeyText } from '../../stores/stored-key.ts';
import { type Finding, type Setup, unreadiness, unusability } from '../doctor/checks.ts';
import { RECORD_CHECKS } from '../doctor/doctor.ts';
import { checkQuorums } from '../doctor/quorums.ts';
import type { Examined } from '../doctor/records.ts';
import type { GlobalState } from '../clusters/state.ts';
import { isGroup } from '../group-status.ts';
import { type Label, type LockStatus, keyLabel, lockStatus, shortName } from '../lock-status.ts';
import type { Scope } from './scope.ts';

/** Time alone can make a hold overdue, so a row is made again this often. Keys are many. */
const REVIEW_MS = { lock: 1000, key: 5000 } as const;

export const COUNTING = 'Counting keys…';

export interface Summary {
  readonly decoded: Decoded;
  readonly status: LockStatus;
  readonly row: Row;
  /** In lower case, all that a search looks through. */
  readonly words: string;
}

interface Memo extends Summary {
  readonly at: number;
  /** What it was made from, besides the record. */
  readonly basis: unknown;
}

export function problemsAmong(findings: readonly Finding[]): Problem[] {
  return findings.flatMap(({ result, detail, fix }) =>
    result === 'fail' || result === 'warn' ? { result, detail, fix } : [],
  );
}

function kindOf(record: LockRecord, isKey: boolean): Kind {
  const { policy, state } = record;
  if (policy.clusters) return 'Global';
  if (isGroup(record)) return 'Group';
  if (policy.keys && !isKey) return 'Keys';
  if (state.holders[0]?.mode === 'shared') return 'Shared';
  if (policy.permits > 1) return 'Semaphore';
  const entries = [...state.holders, ...state.waiters];
  return entries.some((one) => one.standing ?? one.guard ?? one.candidate) ? 'Election' : 'Lock';
}

function useOf(kind: Kind, record: LockRecord, status: LockStatus): Row['use'] {
  const used = record.foreign ? 1 : permitsUsed(record.state.holders);
  if (kind === 'Semaphore') return { used, of: record.policy.permits, unit: 'permits' };
  if (kind === 'Shared') return { used, unit: 'sharing' };
  const group = 'group' in status ? status.group : undefined;
  if (!group?.shards) return undefined;
  return { used: group.shards - group.unowned.length, of: group.shards, unit: 'shards' };
}

function isInUse({ decoded }: Summary): boolean {
  return decoded.kind === 'unreadable' || isHeldOrAwaited(decoded.record);
}

function severity({ problems }: Row): number {
  if (problems.length === 0) return 0;
  return problems.some(({ result }) => result === 'fail') ? 2 : 1;
}

/** The rows that fit the search: those with problems first, then those in use, then by name. */
export function select(summaries: readonly Summary[], { search, limit }: Query): Rows {
  const terms = search?.toLowerCase().split(/\s+/).filter(Boolean) ?? [];
  // A key whose text is hidden is found by all of its text.
  const keyHash = search && hashOfKey(search);
  const found = summaries
    .filter(
      ({ words, row }) => terms.every((term) => words.includes(term)) || row.keyHash === keyHash,
    )
    .map(({ row }) => (keyHash && row.keyHash === keyHash ? { ...row, key: search } : row));
  const isForgotten = (row: Row): number => Number(!row.declared && row.state === 'free');
  const order = (a = '', b = ''): number => Number(a > b) - Number(a < b);
  found.sort(
    (a, b) =>
      severity(b) - severity(a) ||
      isForgotten(a) - isForgotten(b) ||
      order(a.namespace, b.namespace) ||
      order(a.name, b.name) ||
      order(a.key ?? a.keyHash, b.key ?? b.keyHash),
  );
  const rows = found.slice(0, limit ?? ROWS.step);
  return { rows, matching: found.length, total: summaries.length };
}

/** Makes the summaries of one scope, and keeps each for as long as it is current. */
export class Summaries {
  /** While it is set, time stands still: a holder that we can't hear isn't overdue. */
  frozen = false;
  readonly #scope: Scope;
  readonly #stores: Setup['stores'];
  readonly #memos = new WeakMap<object, Memo>();

  constructor(scope: Scope, stores: Setup['stores']) {
    this.#scope = scope;
    this.#stores = stores;
  }

  /** Every lock, including a declared one that has no Lease. */
  locks(): Summary[] {
    const { leases, declared } = this.#scope;
    return [...new Set([...leases.keys(), ...declared.keys()])].flatMap(
      (id) => this.lock(id) ?? [],
    );
  }

  lock(id: string): Summary | undefined {
    const lease = this.#scope.leases.get(id);
    const declared = this.#scope.declared.get(id);
    const source = lease ?? declared;
    if (!source) return undefined;
    const { namespace = '', name } = source.metadata;
    const own = this.#memo(source, declared, REVIEW_MS.lock, () => {
      const decoded = lease ? decode(copyOf(lease)) : decode(NO_RECORD, declared?.spec);
      const cause = declared && unreadiness(declared);
      const troubles = [
        cause && `${name} is not Ready (${cause})`,
        lease && decoded.kind === 'record' && unusability(lease, this.#stores),
      ];
      const fix = `kubectl -n ${namespace} describe dlock,lease ${name}`;
      const found = troubles.flatMap((detail): Problem[] =>
        detail ? [{ result: 'fail', detail, fix }] : [],
      );
      const summary = this.#summarise({ namespace, name }, decoded, lease, found);
      return declared ? { ...summary, row: { ...summary.row, declared: true } } : summary;
    });
    const policy = own.decoded.kind === 'record' ? own.decoded.record.policy : undefined;
    if (policy?.keys?.store !== LEASE_STORE) return own;
    if (this.#scope.followKeys().listed) return this.#withKeys(own, this.keys(id, policy));
    return { ...own, row: { ...own.row, keysNote: COUNTING } };
  }

  /** A lock across clusters as they all see it, in place of this cluster's part. */
  across({ row: { namespace, name } }: Summary, { record, survey }: GlobalState): Summary {
    const { counting, clusters, majority, problem, mayFound } = survey;
    const absent = clusters.filter(({ counts }) => !counts).map((cluster) => cluster.name);
    const weak = `${name} can't lose one more cluster: it is without ${absent.join(' and ')}`;
    const found: Problem[] = [];
    if (problem && !mayFound) found.push({ result: 'fail', detail: problem.message });
    else if (counting.length === majority) found.push({ result: 'warn', detail: weak });
    const decoded = { kind: 'record', record } as const;
    const summary = this.#summarise({ namespace, name }, decoded, undefined, found);
    const state = problem && !mayFound ? 'unavailable' : summary.row.state;
    const use = { used: counting.length, of: clusters.length, unit: 'clusters' };
    return { ...summary, row: { ...summary.row, state, use } };
  }

  /** The lock's keys on Leases that are in use. */
  keys(id: string, policy: Policy): Summary[] {
    const leases = this.#scope.keys.get(id) ?? [];
    return [...leases]
      .map(([hash, lease]) => this.keyOnLease(id, hash, lease, policy))
      .filter(isInUse);
  }

  keyOnLease(id: string, keyHash: string, lease: Lease, policy: Policy): Summary {
    return this.#memo(lease, this.#policyText(id), REVIEW_MS.key, () => {
      const copy = copyOf(lease);
      const key = verifiedKeyText(keyHash, copy.document);
      return this.#key(id, { ...copy, keyHash, key }, policy, lease);
    });
  }

  keyInStore(id: string, stored: StoredKey, policy: Policy): Summary {
    return this.#memo(stored, this.#policyText(id), REVIEW_MS.key, () =>
      this.#key(id, stored, policy, undefined),
    );
  }

  #policyText(id: string): string | undefined {
    return this.#scope.leases.get(id)?.metadata.annotations?.[ANNOTATION.policy];
  }

  #key(id: string, stored: StoredKey, policy: Policy, lease: Lease | undefined): Summary {
    const [namespace = '', name = ''] = id.split('/');
    const key = policy.hideKeyText ? undefined : stored.key;
    const label = { namespace, name, key, keyHash: stored.keyHash };
    return this.#summarise(label, decode(stored, policy), lease ?? this.#scope.leases.get(id), []);
  }

  #withKeys(own: Summary, keys: readonly Summary[]): Summary {
    const troubled = keys.filter(({ row }) => row.problems.length > 0).map(({ row }) => row);
    const worst = troubled.find((row) => severity(row) === 2) ?? troubled[0];
    const more = troubled.length > 1 ? ` (and ${troubled.length - 1} more keys)` : '';
    const ofKeys = worst?.problems.map((it) => ({ ...it, detail: it.detail + more })) ?? [];
    const row: Row = {
      ...own.row,
      state: own.row.state === 'free' && keys.length > 0 ? 'held' : own.row.state,
      use: { used: keys.length, unit: keys.length === 1 ? 'key' : 'keys' },
      waiting: keys.reduce((sum, { row }) => sum + row.waiting, 0),
      problems: [...own.row.problems, ...ofKeys],
    };
    return { ...own, row };
  }

  #summarise(label: Label, decoded: Decoded, lease: Lease | undefined, found: Problem[]): Summary {
    const { evidence } = this.#scope;
    const status = lockStatus(label, decoded, Date.now(), evidence.about(label));
    const isKey = label.keyHash !== undefined;
    const name = isKey ? `${label.name}[${keyLabel(label)}]` : label.name;
    const idle = { holders: [], since: undefined, use: undefined, waiting: 0 };
    let row: Row = {
      ...label,
      ...idle,
      kind: 'Lock',
      state: status.state,
      declared: true,
      problems: found,
    };
    let entries: readonly string[] = [];
    if (status.state === 'unreadable') {
      const fix = 'See "A record that can\'t be read" in docs/recovery.md.';
      row = {
        ...row,
        problems: [{ result: 'fail', detail: `${name}: ${status.detail}`, fix }, ...found],
      };
    } else if (decoded.kind === 'record') {
      const { record } = decoded;
      const { holders, waiters, declared } = status;
      const examined: Examined[] = lease ? [{ name, lease, record }] : [];
      const findings = [
        ...Object.values(RECORD_CHECKS).map((check) => check(examined, evidence)),
        ...checkQuorums(examined),
      ];
      const kind = kindOf(record, isKey);
      const store = record.policy.keys?.store;
      row = {
        ...row,
        kind,
        declared,
        keysNote: kind === 'Keys' && store !== LEASE_STORE ? `Keys in ${store}` : undefined,
        holders: [...new Set(holders.map(shortName))],
        since: holders[0]?.acquireTime,
        use: useOf(kind, record, status),
        waiting: waiters.length,
        problems: [...found, ...problemsAmong(findings)],
      };
      entries = [...record.state.holders, ...record.state.waiters].flatMap((entry) => [
        entry.identity,
        entry.heldFor ?? '',
      ]);
    }
    const names = isKey ? [label.key ?? label.keyHash] : [label.namespace, name, row.kind];
    const words = [...names, row.state, ...row.holders, ...entries].join('\n').toLowerCase();
    return { decoded, status, row, words };
  }

  #memo(source: object, basis: unknown, maxAgeMs: number, make: () => Summary): Summary {
    const now = performance.now();
    const known = this.#memos.get(source);
    if (known && known.basis === basis && (this.frozen || now - known.at < maxAgeMs)) return known;
    const memo = { ...make(), at: now, basis };
    this.#memos.set(source, memo);
    return memo;
  }
}
