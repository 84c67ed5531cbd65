// Whatever fails, nothing of the command is left when the next holder starts.
import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Namespace,
  type Sidecar,
  consistently,
  eventually,
  freshNamespace,
  startSidecar,
} from '../support/index.ts';
import {
  STUBBORN,
  holderKinds,
  isAlive,
  newLock,
  revoke,
  said,
  startGuard,
  stubbornPids,
  watchdogOf,
} from './fixtures.ts';

let ns: Namespace;
let shared: Sidecar;
let rival: Sidecar;

beforeAll(async () => {
  ns = await freshNamespace();
  [shared, rival] = await Promise.all([startSidecar({ in: ns }), startSidecar({ in: ns })]);
});

async function lockWith(policy: object) {
  const name = newLock();
  const annotations = { 'leasehold.dev/policy': JSON.stringify(policy) };
  await ns.create('leases', { metadata: { name, annotations } });
  return name;
}

/** Starts the stubborn command, with a rival in the queue. */
async function stage(sidecar: Sidecar, policy: object, flags: string[] = [], script = STUBBORN) {
  const lock = await lockWith(policy);
  const guard = startGuard(sidecar, [lock, ...flags], script);
  const pids = await stubbornPids(guard);
  const next = await rival.api.stream(`/v1/locks/${lock}/hold`);
  await next.next('waiting');
  const living = () => pids.filter(isAlive);
  expect(living()).toHaveLength(4);
  return { lock, guard, living, survivors: () => next.next('granted', 60_000).then(living) };
}

const SHORT = { leaseDurationSeconds: 9 };
/** With this, a command that stops within a test was stopped by the news, not by its window's end. */
const LONG = { leaseDurationSeconds: 600 };

describe.concurrent('a command that ignores SIGTERM and escapes its group is dead', () => {
  test('before its window ends, when the sidecar is frozen', async () => {
    const sidecar = await startSidecar({ in: ns });
    // The daemon reads the clock itself, since this process may notice its death late.
    const daemon = `(setsid sh -c 'trap "" TERM; for i in $(seq 999); do date +%s%3N; sleep 0.1; done' &)`;
    const { guard, survivors } = await stage(sidecar, SHORT, [], `${daemon}\n${STUBBORN}`);
    // No window is longer than two thirds of the lease duration. The freeze comes early in one, so
    // that this limit is close to its real end.
    const windowMs = (SHORT.leaseDurationSeconds * 1000 * 2) / 3;
    await eventually(
      async () => (await sidecar.api.get('/v1/holds')).body.holds[0].validForMs > 0.85 * windowMs,
    );
    sidecar.signal('SIGSTOP');
    const frozenAt = Date.now();
    expect(await survivors()).toEqual([]);
    const workedAt = Number(guard.lines.findLast((line) => /^\d+$/.test(line)));
    expect(workedAt).toBeGreaterThan(frozenAt);
    expect(workedAt).toBeLessThan(frozenAt + windowMs);
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(guard.lines.at(-1)).toMatch(/lost .* \(expired\)/);
  });

  test('at once, when the sidecar is killed', async () => {
    const sidecar = await startSidecar({ in: ns });
    const { guard, living } = await stage(sidecar, LONG);
    sidecar.signal('SIGKILL');
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(living()).toEqual([]);
  });

  test('at once, when the lock is taken away', async () => {
    const { lock, guard, living } = await stage(shared, LONG);
    await ns.patch('leases', lock, { spec: { holderIdentity: 'stranger' } });
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(living()).toEqual([]);
    expect(guard.lines.at(-1)).toMatch(/\(removed\)/);
  });

  test("when a yield's grace period is over", async () => {
    const { lock, guard, survivors } = await stage(shared, { ...LONG, yieldGraceSeconds: 3 });
    await revoke(ns, lock, (await shared.api.get(`/v1/locks/${lock}`)).body.holders[0].token);
    expect(await survivors()).toEqual([]);
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(guard.lines.at(-1)).toMatch(/\(revoked\): the grace period ran out/);
  });

  test('before the next grant, when the guard and its process group are killed', async () => {
    const { guard, survivors } = await stage(shared, LONG, ['--leftover-timeout=2s']);
    process.kill(-guard.pid!, 'SIGKILL');
    expect(await survivors()).toEqual([]);
  });

  test('before the next grant, when the guard is stopped', async () => {
    const { guard, survivors } = await stage(shared, SHORT);
    process.kill(-guard.pid!, 'SIGSTOP');
    expect(await survivors()).toEqual([]);
    guard.signal('SIGCONT');
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(guard.lines.at(-1)).toMatch(/\(expired\)/);
  });

  test('before the next grant, when the watchdog is killed', async () => {
    const { guard, survivors } = await stage(shared, LONG);
    process.kill(watchdogOf(guard), 'SIGKILL');
    expect(await survivors()).toEqual([]);
    expect(await guard.exited).toMatchObject({ code: 70 });
  });

  test('when the watchdog is stopped, and then the sidecar is killed', async () => {
    const sidecar = await startSidecar({ in: ns });
    const { guard, living } = await stage(sidecar, LONG);
    process.kill(watchdogOf(guard), 'SIGSTOP');
    sidecar.signal('SIGKILL');
    expect(await guard.exited).toMatchObject({ code: 76 });
    expect(living()).toEqual([]);
  });
});

test.concurrent('a command outlives many windows while they are renewed', async () => {
  const guard = startGuard(shared, [await lockWith({ leaseDurationSeconds: 6 })], 'sleep 9');
  expect([await guard.exited, guard.lines]).toMatchObject([{ code: 0 }, []]);
});

test.concurrent(
  'what a command leaves behind gets SIGTERM, then SIGKILL, and only then is the lock free',
  async () => {
    const lock = newLock();
    const script = `setsid sh -c 'trap "echo told" TERM; echo "pid $$"; for i in $(seq 99); do sleep 1; done' & read go; exit 3`;
    const guard = startGuard(shared, [lock, '--leftover-timeout=3s'], script);
    const pid = Number(await said(guard, /^pid (\d+)$/));
    const next = await rival.api.stream(`/v1/locks/${lock}/hold`);
    guard.process.stdin!.end('\n');
    await next.next('granted');
    expect(isAlive(pid)).toBe(false);
    expect(await guard.exited).toMatchObject({ code: 3 });
    expect(guard.lines).toContain('told');
  },
);

test.concurrent.for([
  ['is killed by a signal', 'kill -KILL $$', 137, ['lock-delay']],
  ['is a shell whose child is killed', 'sleep 100 & kill -KILL $!; wait $!', 137, ['lock-delay']],
  ['leaves a process that must be stopped', 'sleep 100 & exit 0', 0, ['lock-delay']],
  ['fails by itself', 'exit 255', 255, []],
] as const)('the lock delay, after a command that %s', async ([, script, code, kinds]) => {
  const lock = await lockWith({ lockDelaySeconds: 300 });
  expect(await startGuard(shared, [lock], script).exited).toMatchObject({ code });
  await eventually(async () => expect(await holderKinds(shared, lock)).toEqual(kinds));
});

test.concurrent(
  'a yield and a SIGTERM, as in a terminating pod, are one SIGTERM to the command',
  async () => {
    const lock = await lockWith({ lockDelaySeconds: 300 });
    const script = `trap 'echo term' TERM; trap 'exit 9' USR2; echo $LEASEHOLD_TOKEN; while :; do sleep 0.1; done 2>&-`;
    const guard = startGuard(shared, [lock], script);
    await revoke(ns, lock, await said(guard, /^\d+$/));
    await said(guard, /^term$/);
    guard.signal('SIGTERM');
    await consistently(() => guard.lines.filter((line) => line === 'term').length === 1, 1000);
    guard.signal('SIGTERM');
    await eventually(() => guard.lines.filter((line) => line === 'term').length === 2);
    guard.signal('SIGUSR2');
    expect(await guard.exited).toMatchObject({ code: 9 });
    expect(await holderKinds(shared, lock)).toEqual([]);
  },
);

test.concurrent(
  "the kernel kills the command's first process if both guard and watchdog are killed",
  async () => {
    const guard = startGuard(shared, [newLock()], `trap '' TERM; echo $$; exec sleep 120`);
    const pid = Number(await said(guard, /^\d+$/));
    const both = [guard.pid!, watchdogOf(guard)];
    for (const signal of ['SIGSTOP', 'SIGKILL'])
      for (const each of both) process.kill(each, signal);
    await eventually(() => !isAlive(pid));
  },
);
