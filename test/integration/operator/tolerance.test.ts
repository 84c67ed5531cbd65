// What users see of a lock's outage tolerance: its condition, Events, metric, `status` and `doctor`.
import { beforeAll, describe, expect, test, vi } from 'vitest';
import * as support from '../../support/index.ts';
import { condition, entry, event, metric, stateOf } from './fixtures.ts';

const { eventually, freshNamespace, runLeasehold, startOperator } = support;

vi.setConfig({ maxConcurrency: 2 });

let ns: support.Namespace;
let operator: support.Operator;
beforeAll(async () => {
  ns = await freshNamespace();
  operator = await startOperator({ in: ns });
});

const SPEC = { outageToleranceSeconds: 600, leaseDurationSeconds: 2 };
const peer = { address: '127.0.0.1:9404', key: 'key' };
const waiter = entry('next', { peer });

function witnessedBy(...names: string[]) {
  const witnesses = names.map((identity) => ({ identity, incarnation: identity }));
  return { peer, durationMs: 993_000, witnessed: { durationMs: 2000, witnesses } };
}

const cli = (...args: string[]) => runLeasehold(args, { env: { KUBECONFIG: ns.kubeconfig } });
const gauge = (lock: string) => metric(operator, 'lock_outage_tolerant', `lock="${lock}"`);

async function doctor(lock: string) {
  const { checks } = JSON.parse((await cli('doctor', lock, '-o=json')).stdout);
  return checks.find(({ check }: any) => check === 'witnesses');
}

describe.concurrent('outage tolerance', () => {
  test.each([{}, { outageToleranceSeconds: 0 }])('%j has no condition or metric', async (spec) => {
    const name = `off-${Object.keys(spec).length}`;
    await ns.declareLock(name, spec);
    await ns.patch('leases', name, stateOf([entry('lead')]));
    await condition(ns, name, 'Held', { status: 'True' });
    const { status } = await ns.get('distributedlocks', name);
    expect(status.conditions.map(({ type }: any) => type)).toEqual(['Ready', 'Held']);
    expect(await gauge(name)).toBeUndefined();
  });

  test.each([
    ['NoHolder', 'Unknown', undefined, stateOf([])],
    ['AwaitingWitnesses', 'Unknown', undefined, stateOf([entry('lead', { peer })])],
    ['LongLease', 'True', 1, stateOf([entry('lead', witnessedBy())])],
    ['NoPeerAddress', 'False', 0, stateOf([entry('a', witnessedBy('next')), entry('b')])],
    ['ForeignHolder', 'False', 0, { spec: { holderIdentity: 'go', leaseDurationSeconds: 600 } }],
  ])('%s is %s', async (reason, status, value, state) => {
    const name = reason.toLowerCase();
    await ns.declareLock(name, SPEC);
    await ns.patch('leases', name, state);
    await condition(ns, name, 'OutageTolerant', { status, reason });
    expect(await gauge(name)).toBe(value);
  });

  test('unreachable peers are reported with a fix, and so is their return', async () => {
    await ns.declareLock('web', SPEC);
    const cutOff = entry('lead', { peer, peersUnreachable: true });
    await ns.patch('leases', 'web', stateOf([cutOff], [waiter]));
    await condition(ns, 'web', 'OutageTolerant', { status: 'False', reason: 'PeersUnreachable' });
    const fix = expect.stringContaining('NetworkPolicy');
    expect(await event(ns, 'web', 'NotOutageTolerant')).toMatchObject({
      type: 'Warning',
      message: fix,
    });
    expect(await gauge('web')).toBe(0);
    expect(await doctor('web')).toMatchObject({ result: 'warn', fix });

    await ns.patch('leases', 'web', stateOf([cutOff], [entry('released')]));
    await condition(ns, 'web', 'OutageTolerant', { message: expect.stringContaining('POD_IP') });

    await ns.patch('leases', 'web', stateOf([entry('lead', witnessedBy('next'))], [waiter]));
    await event(ns, 'web', 'OutageTolerant');
    const { holders } = (await ns.get('distributedlocks', 'web')).status;
    expect(holders).toMatchObject([{ identity: 'lead', witnesses: ['next'] }]);
    expect(await doctor('web')).toMatchObject({ result: 'ok', detail: 'web (Witnessed)' });
    expect((await cli('status', 'web')).stdout).toMatch(
      /outage tolerance 600s\nOutage: lead outlasts[^]*WITNESSES\nlead .* next\n/,
    );

    await ns.patch('leases', 'web', stateOf([]));
    expect((await event(ns, 'web', 'HoldEnded')).message).toContain('removed by a witness');
  });

  test('a holder gets one lease to hear of a new tolerance before it is reported', async () => {
    await ns.declareLock('late', { leaseDurationSeconds: 600 });
    await ns.patch('leases', 'late', stateOf([entry('lead')]));
    await ns.declareLock('late', { ...SPEC, leaseDurationSeconds: 600 });
    await condition(ns, 'late', 'OutageTolerant', { reason: 'AwaitingWitnesses' });
    await ns.declareLock('late', {});
    await ns.declareLock('late', SPEC);
    await condition(ns, 'late', 'OutageTolerant', { reason: 'NoPeerAddress' });
    expect(await doctor('late')).toMatchObject({ fix: expect.stringContaining('POD_IP') });
  });

  test.each([
    [20, 'held'],
    [90, 'overdue'],
  ])('a holder that renews once a minute, silent for %i s, is %s', async (seconds, state) => {
    const name = `silent-${seconds}`;
    await ns.declareLock(name, SPEC);
    const renewTime = new Date(Date.now() - 1000 * seconds).toISOString().replace('Z', '000Z');
    const { metadata, spec } = stateOf([entry('lead', witnessedBy())]);
    await ns.patch('leases', name, {
      metadata,
      spec: { ...spec, renewTime, leaseDurationSeconds: 993 },
    });
    expect(JSON.parse((await cli('status', name, '-o=json')).stdout).state).toBe(state);
  });

  test("real sidecars' witnesses reach the status", async () => {
    await ns.declareLock('real', { outageToleranceSeconds: 60, leaseDurationSeconds: 6 });
    const start = (identity: string) =>
      support.startSidecar({ in: ns, identity, args: ['--election=real'] });
    await start('first');
    await condition(ns, 'real', 'OutageTolerant', { reason: 'LongLease' });
    await start('second');
    await eventually(async () => {
      const { holders } = (await ns.get('distributedlocks', 'real')).status;
      expect(holders).toMatchObject([{ identity: 'first', witnesses: ['second'] }]);
    });
  });
});
