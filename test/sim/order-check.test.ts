import { expect, test } from 'vitest';
import { snapshot } from './checks/snapshot.ts';
import { checkOrder } from './checks/writes.ts';
import { Timeline } from './world/timeline.ts';

const POLICY: any = { order: 'RoundRobin' };
const EMPTY = snapshot({ kind: 'absent', version: 0n } as any);

/** The first letter of the id is the identity, and the rest is the ticket. */
const entry = (id: string, fields = {}): any => ({
  id,
  value: id,
  identity: id[0],
  ticket: Number(id.slice(1)),
  ...fields,
});

/**
 * Checks a write that grants `q9` while `s5` waits, though `r` was granted last. In that write, the
 * owner `x` gets its durable hold, and `leaving` leaves the queue.
 */
function verdict(leaving: unknown[]): string | undefined {
  const timeline = new Timeline(1);
  const [passed, granted] = [entry('s5'), entry('q9')];
  const promoted = entry('r1', { owner: 'x' });
  const before = {
    ...EMPTY,
    lastIdentity: 'r',
    holders: [promoted],
    waiters: [...leaving, passed, granted],
  };
  const after = { ...EMPTY, holders: [{ ...promoted, durable: {} }, granted], waiters: [passed] };
  checkOrder(timeline, { before, after, granted: [granted] }, POLICY);
  return timeline.violation?.detail;
}

test("a wait that joins its owner's hold may use up its pod's turn", () => {
  expect(verdict([entry('s2', { owner: 'x' })])).toBeUndefined();
});

test.each([
  ['nobody leaves', []],
  ['a plain wait leaves', [entry('s2')]],
  ['the wait of an owner with no hold leaves', [entry('s2', { owner: 'y' })]],
  ["a wait joins its owner's hold before its turn", [entry('s7', { owner: 'x' })]],
])('a pod is passed over if %s', (_case, leaving) => {
  expect(verdict(leaving)).toBe('q9 passed s5 (RoundRobin)');
});
