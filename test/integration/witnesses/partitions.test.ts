import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Namespace,
  eventually,
  freePort,
  freshNamespace,
  runLeasehold,
  startOperator,
  startSidecar,
} from '../../support/index.ts';
import { expectExclusion, holding, sleepUntil, waiting } from '../faults/apps.ts';
import {
  LEASE_MS,
  TOLERANT,
  expectUnbrokenFor,
  metricsOf,
  startPair,
  startPeer,
  witnessedBy,
} from './fixtures.ts';

let ns: Namespace;

beforeAll(async () => {
  ns = await freshNamespace();
  await startOperator({ in: ns });
});

describe.concurrent('a witnessed holder', () => {
  test('is replaced without its long lease when its node is lost', async () => {
    const { leader, holder, waiter } = await startPair(ns, 'node');
    const metrics = await metricsOf(leader);
    expect(metrics).toContain('leasehold_witnesses{lock="node"} 1');
    expect(metrics).toMatch(/^leasehold_peer_requests_total{lock="node",result="promised"} [1-9]/m);
    leader.signal('SIGSTOP');
    await waiter.next('granted');
    leader.signal('SIGCONT');
    await holder.next('lost');
    expectExclusion(holder, waiter);
  });

  test('is replaced when it is cut off from both the API server and its peers', async () => {
    const { leader, witness, holder, waiter } = await startPair(ns, 'cut-off');
    leader.proxy.partition();
    witness.relay.isCut = true;
    expect(await holder.next('lost')).toMatchObject({ reason: 'expired' });
    await waiter.next('granted');
    expectExclusion(holder, waiter);
  });

  test('goes on when it is cut off from the API server alone, and yields when revoked', async () => {
    const { leader, holder, waiter } = await startPair(ns, 'revoked');
    leader.proxy.partition();
    await expectUnbrokenFor(1.5 * LEASE_MS, holder);
    expect(waiter.names).toEqual(['waiting']);
    const revoke = runLeasehold(['revoke', 'revoked'], { env: { KUBECONFIG: ns.kubeconfig } });
    expect(await holder.next('yield')).toMatchObject({ reason: 'revoked' });
    await waiter.next('granted');
    expectExclusion(holder, waiter);
    expect(await revoke).toMatchObject({ code: 0 });
    expect(await metricsOf(leader)).toMatch(/{lock="revoked",result="refused"} [1-9]/);
  });

  test('outlasts a silent API server for the whole tolerance, and carries on after it', async () => {
    const spec = { ...TOLERANT, outageToleranceSeconds: 10 };
    const { leader, witness, holder, waiter } = await startPair(ns, 'silent', spec);
    const partitions = [leader, witness].map(({ proxy }) => proxy.partition());
    await sleepUntil(performance.now() + 10_000);
    for (const partition of partitions) partition.lift();
    // By then the last write before the outage has run out.
    await expectUnbrokenFor(10_000 + LEASE_MS, holder);
    expect(waiter.names).toEqual(['waiting']);
  });

  test('is told lost when a witness is lost in an outage, and gets no window past its last promise', async () => {
    const { leader, witness, holder } = await startPair(ns, 'witness-lost');
    for (const { proxy } of [leader, witness]) proxy.partition();
    await expectUnbrokenFor(LEASE_MS, holder);
    await witness.kill();
    const killedAt = performance.now();
    expect(await holder.next('lost')).toMatchObject({ reason: 'expired' });
    expect(holder.deadline()).toBeLessThanOrEqual(killedAt + (2 * LEASE_MS) / 3);
  });

  test('goes on when its witness shuts down in an outage', async () => {
    const { leader, witness, holder } = await startPair(ns, 'resigned');
    leader.proxy.partition();
    // Just after a write has worked, a holder that loses its last witness tries a plain renewal.
    await expectUnbrokenFor(LEASE_MS / 2, holder);
    expect(await witness.stop()).toMatchObject({ code: 0 });
    await expectUnbrokenFor(LEASE_MS, holder);
  });

  test('is replaced by its own restarted sidecar, but not by another in its pod', async () => {
    await ns.declareLock('restart', TOLERANT);
    const start = (...args: string[]) =>
      startSidecar({ in: ns, args: ['--pod-name=a', '--pod-uid=uid-a', ...args] });
    const first = await start();
    const { address } = first.metrics;
    const holder = await holding(first, 'restart');
    await witnessedBy(first, 'restart', []);
    // Paused, it keeps its port and can't make the neighbour a witness.
    first.signal('SIGSTOP');
    const neighbour = await waiting(await start(`--peer-address=${address}`), 'restart');
    await sleepUntil(performance.now() + 1.5 * LEASE_MS);
    expect(neighbour.names).toEqual(['waiting']);
    neighbour.release();
    await first.kill();
    expectExclusion(holder, await holding(await start(`--metrics-listen=${address}`), 'restart'));
  });

  test('is not taken for dead by a sidecar of its pod that has bound the address it only names', async () => {
    await ns.declareLock('named', TOLERANT);
    const address = `127.0.0.1:${await freePort()}`;
    const pod = ['--pod-name=b', '--pod-uid=uid-b', '--node-name=b', `--peer-address=${address}`];
    const start = (...args: string[]) => startSidecar({ in: ns, args });
    const leader = await start(...pod);
    const neighbour = await start(...pod, `--metrics-listen=${address}`);
    // With four witnesses on other nodes, the neighbour doesn't become one.
    const witnesses = await Promise.all([start(), start(), start(), start()]);
    const holder = await holding(leader, 'named');
    const waiters = await Promise.all(witnesses.map((witness) => waiting(witness, 'named')));
    await witnessedBy(leader, 'named', witnesses);
    waiters.push(await waiting(neighbour, 'named'));
    await expectUnbrokenFor(2 * LEASE_MS, holder);
    for (const { names } of waiters) expect(names).not.toContain('granted');
  });
});

test.concurrent(
  'peers behind a NetworkPolicy keep their place, and fail over by the short lease',
  async () => {
    await ns.declareLock('policy', TOLERANT);
    const [leader, follower] = await Promise.all([startPeer(ns), startPeer(ns)]);
    leader.relay.isCut = follower.relay.isCut = true;
    const holder = await holding(leader, 'policy');
    await witnessedBy(leader, 'policy', []);
    const waiter = await waiting(follower, 'policy');
    const warnings = () => leader.logs().filter(({ msg }) => msg.startsWith('no peer answers'));
    await eventually(() => warnings().length > 0);
    await eventually(async () => !(await metricsOf(leader)).includes('leasehold_witnesses{'));
    await expectUnbrokenFor(LEASE_MS, holder);
    expect(warnings()).toMatchObject([{ level: 'warn', lock: 'policy' }]);
    expect(await metricsOf(leader)).toMatch(/{lock="policy",result="unanswered"} [1-9]/);
    expect(waiter.names).toEqual(['waiting']);
    await leader.kill();
    await waiter.next('granted');
    expectExclusion(holder, waiter);
  },
);

test.concurrent(
  'a quiet election asks the API server for nothing between its rare writes',
  async () => {
    const { leader, witness, holder } = await startPair(ns, 'quiet');
    await expectUnbrokenFor(LEASE_MS, holder);
    const calls = () => leader.proxy.calls.length + witness.proxy.calls.length;
    const before = calls();
    await expectUnbrokenFor(2 * LEASE_MS, holder);
    // A plain hold would have written six times. One late promise may cause two writes.
    expect(calls() - before).toBeLessThanOrEqual(2);
  },
);
