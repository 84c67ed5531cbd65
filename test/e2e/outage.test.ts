import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { eventually } from '../support/index.ts';
import * as platform from './platform.ts';
import { PATIENCE, SYSTEM, WorkLog, get, kubectl, rolledOut } from './platform.ts';

const LEASE_MS = 12_000;

/** Waits until the leader and its witnesses are exactly `pods`, and gives the lock's status. */
function witnessedAmong(pods: any[]) {
  return eventually(async () => {
    const { status } = await get('distributedlock', 'web');
    const [{ identity, witnesses }] = status.holders;
    expect([identity, ...witnesses].sort()).toEqual(pods.map((pod) => pod.metadata.name).sort());
    expect(status.conditions).toContainEqual(
      expect.objectContaining({ type: 'OutageTolerant', status: 'True', reason: 'Witnessed' }),
    );
    return status;
  }, PATIENCE);
}

test('after a rolling update, a leader with a tolerance works through an outage', async () => {
  await platform.applyExample('leader-service');
  const spec = { leaseDurationSeconds: LEASE_MS / 1000, outageToleranceSeconds: 120 };
  await kubectl('patch', 'dlock', 'web', '--type=merge', `--patch=${JSON.stringify({ spec })}`);
  await witnessedAmong(await rolledOut('web'));
  const rollout = new WorkLog('web');
  const old = await rollout.nextWork();

  await kubectl('rollout', 'restart', 'deployment/web');
  const pods = await rolledOut('web');
  const before = await witnessedAmong(pods);
  const leader = await rollout.nextWork();
  expect(leader.token).toBeGreaterThan(old.token);
  expect(rollout.overlaps).toEqual([]);
  const { annotations } = (await get('lease', 'web')).metadata;
  const { status, spec: podSpec } = pods.find(({ metadata }) => metadata.name === leader.pod);
  expect(JSON.parse(annotations['leasehold.dev/state']).holders).toMatchObject([
    { peer: { address: `${status.podIP}:9404`, node: podSpec.nodeName } },
  ]);

  const startMs = Date.now();
  await platform.withoutApiServer(async () => {
    await expect(kubectl('get', 'lease', 'web', '--request-timeout=1s')).rejects.toThrow();
    await sleep(2 * LEASE_MS);
  });
  const endMs = Date.now();

  // The streams of the earlier log may not have survived, so each pod's log is read anew.
  const log = new WorkLog('web');
  await eventually(() => log.nextWork(), PATIENCE);
  const work = log.work.filter(({ atMs }) => atMs >= startMs);
  expect(new Set(work.map(({ pod, token }) => `${pod} ${token}`))).toEqual(
    new Set([`${leader.pod} ${leader.token}`]),
  );
  expect(work.some(({ atMs }) => atMs > startMs + LEASE_MS && atMs < endMs)).toBe(true);
  const after = JSON.parse((await get('lease', 'web')).metadata.annotations['leasehold.dev/state']);
  expect(after).toMatchObject({
    transitions: before.transitions,
    holders: [{ identity: leader.pod, token: String(leader.token) }],
  });
  const gapsMs = work.slice(1).map(({ atMs }, index) => atMs - work[index]!.atMs);
  console.log(`Outage: ${endMs - startMs} ms. Longest pause in work: ${Math.max(...gapsMs)} ms.`);

  // The next scenario needs the operator, which has no tolerance itself.
  const operator = [`--namespace=${SYSTEM}`, 'deployment/leasehold-operator'];
  await kubectl('rollout', 'status', ...operator, '--timeout=4m');
});
