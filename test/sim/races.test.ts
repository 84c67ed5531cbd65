import { beforeEach, expect, test } from 'vitest';
import { ANNOTATION } from '../../src/protocol/names.ts';
import type { LockInfo } from '../../src/protocol/wire.ts';
import { GARBAGE } from './checks/snapshot.ts';
import { type Sidecar, Stage } from './stage.ts';

const A = { name: 'a' };

let stage: Stage, p: Sidecar, q: Sidecar;
beforeEach(() => {
  stage = new Stage();
  [p, q] = [stage.sidecar('p'), stage.sidecar('q')];
});

/** Its next write is a conflict, and it can't read what it conflicted with. */
function blindfold({ link }: Sidecar) {
  link.silenceWatches(Infinity);
  link.mishap = (verb) => (verb === 'read' ? 'server error' : undefined);
  link.watch = () => ({ close() {} });
  stage.server.annotate(A, { note: 'another version' });
}

test('a release is answered though its write conflicts and reads fail', async () => {
  const held = await stage.settled(p.hold());
  blindfold(p);
  expect(await stage.outcome(p.engine.release(held.grant.id), 5000)).toBeUndefined();
});

test('a change of data is answered though its write conflicts and reads fail', async () => {
  stage.server.declare('a', { leaseDurationSeconds: 3600 });
  const held = await stage.settled(p.hold());
  blindfold(p);
  const patched = p.engine.hold(held.grant.id).patchData({ x: '1' });
  expect(await stage.outcome(patched, 10_000)).toMatchObject({ code: 'unavailable' });
});

test('a change of data that its hold does not outlive names why the hold ended', async () => {
  const held = await stage.settled(p.hold('a', { ttlSeconds: 0.5 }));
  p.link.partition(5000);
  const patched = p.engine.hold(held.grant.id).patchData({ x: '1' });
  expect(await stage.outcome(patched, 1000)).toMatchObject({ fields: { reason: 'ttl' } });
});

test('two re-entrant holds are both answered when one is released from the listener of the other', async () => {
  const outer = await stage.settled(p.hold('a', { owner: 'o' }));
  const inner = p.hold('a', { owner: 'o' });
  let second!: Promise<void>;
  inner.onEvent = () => void (second = p.engine.release(outer.grant.id));
  const first = p.engine.release(inner.grant.id);
  expect(await stage.outcome(Promise.all([first, second]))).toEqual([undefined, undefined]);
});

test('an observer whose first read was slow still sees changes', async () => {
  const seen: LockInfo[] = [];
  p.link.partition(1000);
  await stage.outcome(
    p.engine.observe(A, (info) => seen.push(info)),
    5000,
  );
  await stage.settled(q.hold());
  expect(seen.at(-1)?.holders).toMatchObject([{ identity: 'q' }]);
});

test('a sidecar that only looks takes out an entry of its own that landed late', async () => {
  const held = await stage.settled(p.hold());
  const { annotations } = (stage.record().copy as { document: { annotations: {} } }).document;
  held.connection.close();
  await stage.pass(60_000);
  stage.server.annotate(A, annotations);
  await stage.outcome(p.engine.state(A));
  await stage.pass(60_000);
  expect(stage.record().holders).toEqual([]);
  expect([p.host.timers, p.link.streams.size]).toEqual([0, 0]);
});

test.each(['unreadable', 'forbidden'])(
  'the lock delay outlasts a record that is %s for a while',
  async (how) => {
    stage.server.declare('a', { leaseDurationSeconds: 2, lockDelaySeconds: 30 });
    const held = await stage.settled(p.hold());
    const state = JSON.stringify({
      format: 1,
      lastToken: held.grant.token,
      lastTicket: 1,
      transitions: 1,
      holders: stage.record().holders,
      waiters: [],
    });
    if (how === 'forbidden') p.link.mishap = () => 'forbidden';
    else stage.server.annotate(A, { [ANNOTATION.state]: GARBAGE });
    await stage.pass(100);
    held.connection.close();
    const closedAt = stage.now;
    await stage.pass(10_000);
    p.link.mishap = undefined;
    if (how === 'unreadable') stage.server.annotate(A, { [ANNOTATION.state]: state });
    const next = p.hold();
    await stage.pass(60_000, () => next.grant);
    expect(next.grant.at - closedAt).toBeGreaterThanOrEqual(30_000);
  },
);

test('a sidecar that cannot read the lock promotes nobody on a key by the permits that it last saw', async () => {
  const policy = { leaseDurationSeconds: 15, keys: { store: 'kubernetes' } };
  stage.server.declare('a', { ...policy, permits: 3 });
  const reader = await stage.settled(p.hold('a', { key: 'k', mode: 'shared' }));
  p.link.silenceWatches(Infinity);
  p.link.mishap = (_verb, { key }) => (key === undefined ? 'lost request' : undefined);
  stage.server.declare('a', { ...policy, permits: 1 });
  const writers = [q.hold('a', { key: 'k' }), q.hold('a', { key: 'k' })];
  await stage.pass(20_000);
  expect(reader.story).toEqual(['granted', 'lost expired']);
  expect(writers.filter((writer) => writer.grant)).toHaveLength(1);
});

test('a campaign with a limit times out while the app is unhealthy', async () => {
  p.engine.setHealthy(false);
  const candidate = p.campaign('a', { waitSeconds: 3 });
  await stage.pass(3100);
  expect(candidate.story).toEqual(['waiting', 'unavailable']);
  expect(p.engine.elections.candidacies.size).toBe(0);
});

test('a renewal that brings a revocation gives no window beyond the grace', async () => {
  stage.server.declare('a', { yieldGraceSeconds: 1 });
  const held = await stage.settled(p.hold());
  const { until } = held;
  p.link.silenceWatches(Infinity);
  p.link.mishap = (verb) => (verb === 'write' ? 'lost reply' : undefined);
  const { version } = stage.record().copy;
  await stage.pass(6000, () => stage.record().copy.version > version);
  stage.server.annotate(A, { [ANNOTATION.revoke]: held.grant.token });
  p.link.mishap = undefined;
  await stage.pass(10_000);
  expect(held.story).toEqual(['granted', 'yield revoked', 'lost revoked']);
  expect(held.until).toBe(until);
});

test('a hold that was paused past its limit is first heard of as yielding', async () => {
  stage.server.declare('a', { maxHoldSeconds: 1 });
  const held = await stage.settled(p.hold());
  p.host.pausedUntil = stage.now + 2000;
  await stage.pass(2000);
  expect(p.engine.hold(held.grant.id).promiseWindow(p.host.now())).toMatchObject({
    yieldRequested: true,
  });
});

test('a waiter whose calls are too slow ever to start its hold lets the others pass', async () => {
  stage.server.declare('a', { leaseDurationSeconds: 2 });
  const held = await stage.settled(p.hold());
  const slow = await stage.settled(q.hold());
  const next = await stage.settled(stage.sidecar('r').hold());
  await stage.pass(1000);
  const write = q.link.write.bind(q.link);
  q.link.write = (...call) =>
    new Promise((resolve) => q.host.after(800, () => resolve(write(...call))));
  held.connection.close();
  await stage.pass(10_000, () => next.grant);
  expect([slow.story, next.story]).toEqual([['waiting'], ['waiting', 'granted']]);
  q.link.write = write;
  next.connection.close();
  await stage.pass(3000);
  expect(slow.story).toEqual(['waiting', 'granted']);
});
