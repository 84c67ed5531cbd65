import { describe, expect, test } from 'vitest';
import { decode, encode } from '../../src/lock/codec.ts';
import { patchData } from '../../src/lock/data.ts';
import { yieldDemands } from '../../src/lock/demands.ts';
import { waitersInOrder } from '../../src/lock/describe.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../../src/lock/document.ts';
import { type Applicant, Transaction } from '../../src/lock/transaction.ts';
import { DEFAULT_POLICY } from '../../src/lock/policy.ts';
import { EMPTY_STATE, type LockRecord, RECORD_LIMITS } from '../../src/lock/record.ts';
import { ANNOTATION } from '../../src/protocol/names.ts';
import type { Policy } from '../../src/protocol/wire.ts';
import { Dice } from '../sim/world/dice.ts';

const dice = new Dice(1);

function read(document: LockDocument, policy: Partial<Policy> = {}) {
  const decoded = decode({ document, deleting: false }, { ...DEFAULT_POLICY, ...policy });
  if (decoded.kind !== 'record') throw new Error(decoded.detail);
  return decoded.record;
}

function draftOf(record: LockRecord, version = 100n, random = () => dice.fraction()) {
  return new Transaction(record, { version, wallMs: 0, random, newId: () => dice.id() });
}

/** "p1" is pod p's first request, "p1:5" has priority 5, and "p1~" is shared. */
function applicant(text: string): Applicant {
  const [id, priority = '0'] = text.replace('~', '').split(':') as [string, string?];
  const mode = text.includes('~') ? 'shared' : 'exclusive';
  const timing = { beat: 1, durationMs: 15_000, graceMs: 1000 };
  return { id, identity: id[0]!, incarnation: 'i', mode, priority: Number(priority), ...timing };
}

/** The record after these have asked, one after another. */
function asked(requests: string, policy: Partial<Policy> = {}) {
  const draft = draftOf(read(EMPTY_DOCUMENT, policy));
  for (const text of requests.split(' ')) draft.join(applicant(text), true);
  return draft.finish();
}

const ids = (entries: readonly { id: string }[]) => entries.map(({ id }) => id).join(' ');

function handOver(record: LockRecord, random?: () => number) {
  const draft = draftOf(record, 100n, random);
  for (const { id } of record.state.holders) draft.release(id);
  draft.promote();
  return draft.finish();
}

function turns(record: LockRecord): string[] {
  const { holders } = record.state;
  return holders.length === 0 ? [] : [ids(holders), ...turns(handOver(record))];
}

describe('orders', () => {
  test.each([
    ['FIFO', 'p1 q1:9 p2 r1', 'p1, q1, p2, r1'],
    ['FIFO', 'p1~ q1~ r1 p2~ q2~', 'p1 q1, r1, p2 q2'],
    ['Priority', 'p1 p2:-1 q1 r1:5 q2:5', 'p1, r1, q2, q1, p2'],
    ['Priority', 'p1~ q1:1 r1~ s1:2~', 'p1 s1, q1, r1'],
    ['RoundRobin', 'q1 q2 q3 q4 p1 r1 r2', 'q1, r1, p1, q2, r2, q3, q4'],
    ['RoundRobin', 'p1~ q1 p2~ p3~', 'p1, q1, p2 p3'],
  ] as const)('%s serves %s as %s, and says so beforehand', (order, requests, expected) => {
    const record = asked(requests, { order });
    expect(turns(record).join(', ')).toBe(expected);
    expect(ids(waitersInOrder(record))).toBe(expected.split(', ').slice(1).join(' '));
  });

  test('Random gives each waiter the same chance', () => {
    const record = asked('p1 q1 r1 s1', { order: 'Random' });
    const winners = Array.from({ length: 3000 }, () => ids(handOver(record).state.holders));
    const counts = Object.values(Object.groupBy(winners, (id) => id)).map((won) => won!.length);
    expect(counts).toHaveLength(3);
    for (const count of counts) expect(Math.abs(count - 1000)).toBeLessThan(100);
  });

  test('Random draws again among those who tie', () => {
    const draws = [0.9, 0.1, 0.9, 0.2, 0.3];
    const next = handOver(asked('p1 q1 r1 s1', { order: 'Random' }), () => draws.shift()!);
    expect([ids(next.state.holders), draws]).toEqual(['s1', []]);
  });

  test('a successor is next once, whatever the order', () => {
    const record = { ...asked('p1 q1:9 r1 r2', { order: 'Priority' }), successor: 'r' };
    expect(turns(record)).toEqual(['p1', 'r1', 'q1', 'r2']);
  });

  test('a try that would have to pass a waiter leaves no trace', () => {
    const record = asked('p1~ q1');
    const draft = draftOf(record);
    expect(draft.join(applicant('r1~'), false)).toBe('refused');
    expect(draft.finish()).toEqual(record);
  });
});

describe('pre-emption', () => {
  const policy = { order: 'Priority', preemptionPolicy: 'PreemptLowerPriority' } as const;
  const victims = (record: LockRecord) =>
    [...yieldDemands(record)].flatMap(([id, why]) => (why === 'preempted' ? id : [])).join(' ');

  test.each([
    ['never an equal', 1, 'p1:5 q1:5', ''],
    ['a lower holder', 1, 'p1:5 q1:6', 'p1'],
    ['only the lowest', 3, 'p1:2 q1:1 r1:3 s1:9', 'q1'],
    ['the newest of equals', 2, 'p1 q1 r1:1', 'q1'],
    ['one for each waiter that outranks one', 3, 'p1:1 q1:2 r1:5 s1:9 s2:3 s3:3', 'p1 q1'],
    ['all readers for a writer', 1, 'p1~ q1:1~ r1:2', 'p1 q1'],
    ['no reader if one outranks the writer', 1, 'p1~ q1:5~ r1:2', ''],
    ['a writer for a reader', 1, 'p1 q1:1~ r1:1~', 'p1'],
  ])('asks %s to yield', (_title, permits, requests, expected) => {
    expect(victims(asked(requests, { ...policy, permits }))).toBe(expected);
  });

  test('asks nobody while the lock is suspended', () => {
    const record = asked('p1 q1:1', policy);
    expect(victims({ ...record, policy: { ...record.policy, suspend: true } })).toBe('');
  });

  test('asks nobody to make up for a lock delay', () => {
    const draft = draftOf(asked('p1 q1 r1:1', { ...policy, permits: 2, lockDelaySeconds: 5 }));
    draft.evict('q1');
    expect(victims(draft.finish())).toBe('');
  });

  test('asks nobody to make up for a holder that is revoked', () => {
    const first = draftOf(asked('p1:1', { ...policy, permits: 2 }));
    for (const text of ['q1', 'r1:5']) first.join(applicant(text), true);
    const record = first.finish();
    const revokedTokens = [record.state.holders[0]!.token];
    expect([...yieldDemands({ ...record, revokedTokens })]).toEqual([['p1', 'revoked']]);
  });
});

describe('limits', () => {
  const crowd = (record: LockRecord, count: number, more: Partial<Applicant>) => {
    const draft = draftOf(record, 10n ** 19n);
    const results = Array.from({ length: count }, () =>
      draft.join({ ...applicant(dice.id()), ...more }, true),
    );
    return { results, record: draft.finish() };
  };

  test('a record takes 128 holders and 128 waiters, and no more', () => {
    const { results, record } = crowd(read(EMPTY_DOCUMENT), 257, { mode: 'shared' });
    expect([record.state.holders.length, record.state.waiters.length]).toEqual([128, 128]);
    expect(results.at(-1)).toBe('refused');
  });

  test('the largest entries stay within 200 KiB, with full data and after their promotion', () => {
    const name = 'n'.repeat(253);
    const pod = { name, uid: 'u'.repeat(36) };
    const large = { mode: 'shared', identity: name, pod, value: '\u0001'.repeat(256) } as const;
    const { results, record } = crowd(asked('p1'), 128, large);
    expect(results).toContain('refused');
    const full = { ...handOver(record), data: patchData({}, { x: 'x'.repeat(8184) })! };
    const bytes = Buffer.byteLength(Object.values(encode(full, EMPTY_DOCUMENT).annotations).join());
    expect(full.state.waiters).toEqual([]);
    expect(bytes).toBeGreaterThan(170 * 1024);
    expect(bytes).toBeLessThanOrEqual(RECORD_LIMITS.bytes);
  });

  test('data is limited to 8 KiB of UTF-8', () => {
    expect(patchData({}, { x: 'é'.repeat(4092) })).toBeDefined();
    expect(patchData({}, { x: 'é'.repeat(4093) })).toBeUndefined();
  });

  test.each([
    { lockDelaySeconds: 5e-324 },
    { leaseDurationSeconds: 2 ** 53 - 1 },
    { permits: 129 },
  ])('the policy %o is refused by name', (policy) => {
    const document = { annotations: { [ANNOTATION.policy]: JSON.stringify(policy) }, spec: {} };
    expect(() => read(document)).toThrow(Object.keys(policy)[0]);
  });
});

describe('what is stored', () => {
  function grant(document: LockDocument, version: bigint) {
    const draft = draftOf(read(document), version);
    draft.join(applicant('p1'), true);
    return read(encode(draft.finish(), document));
  }
  const stored = (state: object, spec = {}) => ({
    annotations: { [ANNOTATION.state]: JSON.stringify({ ...EMPTY_STATE, ...state }) },
    spec,
  });

  test('leaseTransitions wraps within int32, and the count in the state does not', () => {
    const most = 2 ** 31 - 1;
    const { spec, state } = grant(stored({ transitions: most }, { leaseTransitions: most }), 1n);
    expect([spec.leaseTransitions, state.transitions]).toEqual([0, 2 ** 31]);
  });

  test.each([
    [2n ** 53n, 1n, 2n ** 53n + 1n],
    [9n, 10n ** 30n + 1n, 10n ** 30n + 1n],
    [10n ** 30n, 10n ** 30n, 10n ** 30n + 1n],
  ])('after token %s, a write on version %s grants exactly %s', (last, version, expected) => {
    const { state } = grant(stored({ lastToken: String(last) }), version);
    expect([state.holders[0]!.token, state.lastToken]).toEqual([`${expected}`, `${expected}`]);
  });

  test('fields that a later release adds outlive a renewal and a promotion', () => {
    const { state, spec } = asked('p1 q1');
    const marked = <T>(entries: readonly T[]) => entries.map((entry) => ({ ...entry, later: 1 }));
    const later = {
      ...state,
      later: 1,
      holders: marked(state.holders),
      waiters: marked(state.waiters),
    };
    const { annotations } = stored(later);
    const others = { note: 'kept', [ANNOTATION.policy]: '{"permits": 2, "later": 1}' };
    const document = {
      annotations: { ...annotations, ...others },
      spec: { ...spec, strategy: 'x' },
    };
    const draft = draftOf(read(document));
    draft.renew('p1', 2);
    draft.promote();
    const written = encode(draft.finish(), document);
    expect(written).toMatchObject({ annotations: others, spec: { strategy: 'x' } });
    expect(read(written).state).toMatchObject({ later: 1, holders: [{ later: 1 }, { later: 1 }] });
  });
});
