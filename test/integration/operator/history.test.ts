import { expect, test } from 'vitest';
import { IDLE_LOCKS } from '../../../src/operator/reconcile/idle-locks.ts';
import * as support from '../../support/index.ts';
import { entry, event, keyLease, plantLease, stateOf } from './fixtures.ts';

const { eventually, freshNamespace, runLeasehold, startOperator, startSidecar } = support;

test.concurrent('the operator logs each hold that ends, and reports who revoked one', async () => {
  const ns = await freshNamespace();
  const operator = await startOperator({ in: ns });
  const { api } = await startSidecar({ in: ns, identity: 'web' });
  await Promise.all([ns.declareLock('job'), ns.declareLock('orders', { keys: {} })]);
  const cli = (...args: string[]) => runLeasehold(args, { env: { KUBECONFIG: ns.kubeconfig } });
  const ended = (lock: string) =>
    operator
      .logs()
      .filter((line) => line.msg === 'hold ended' && line.lock === `${ns.name}/${lock}`);

  const tokens: string[] = [];
  for (let count = 0; count < 25; count++) {
    const { id, token } = (await api.acquire('/v1/locks/job', { owner: 'batch' })).body;
    tokens.push(token);
    if (count === 24) await cli('revoke', 'job', '--reason=wrong input');
    await api.delete(`/v1/holds/${id}`);
  }
  await eventually(() => expect(ended('job').map(({ token }) => token)).toEqual(tokens));
  expect(ended('job').at(-1)).toMatchObject({
    identity: 'web',
    owner: 'batch',
    ending: 'revoked',
    revokedBy: 'admin',
    reason: 'wrong input',
    acquireTime: expect.any(String),
    endTime: expect.any(String),
  });
  expect((await event(ns, 'job', 'Revoked')).message).toBe(
    `admin asked web (token ${tokens.at(-1)}) to yield: wrong input`,
  );

  await plantLease(ns, keyLease('orders', 'dead'), stateOf([entry('gone', { durationMs: 1000 })]));
  await eventually(async () => {
    const { keyEnds } = JSON.parse((await cli('history', 'orders', '-o=json')).stdout);
    expect(keyEnds).toMatchObject([{ identity: 'gone', ending: 'expired' }]);
  });

  await api.acquire('/v1/locks/orders', { key: 'k' });
  await cli('revoke', 'orders', '--key=k', '--force', '--reason=node is gone');
  expect((await event(ns, 'orders', 'Forced')).message).toMatch(
    /key "k"\) by force: node is gone$/,
  );
  await eventually(() => expect(ended('orders')[1]).toMatchObject({ key: 'k', ending: 'forced' }));

  const fresh = (await api.acquire('/v1/locks/orders', { key: 'new' })).body;
  const annotations = { 'leasehold.dev/revoke': fresh.token };
  await ns.patch('leases', keyLease('orders', 'new'), { metadata: { annotations } });
  await api.delete(`/v1/holds/${fresh.id}`);
  expect((await event(ns, 'orders', 'Revoked')).message).toContain(`(token ${fresh.token}, key`);
  await eventually(() => expect(ended('orders').slice(2)).toMatchObject([{ token: fresh.token }]));

  const crowd = Array.from({ length: 30 }, (_, at) => entry(`dead-${at}`, { durationMs: 1000 }));
  await plantLease(ns, 'crowd', stateOf(crowd));
  await eventually(() => expect(new Set(ended('crowd').map((it) => it.identity)).size).toBe(30));
});

test.concurrent('a namespace keeps a bounded number of idle locks, and the worst', async () => {
  const ns = await freshNamespace();
  const plant = (name: string, agoMs: number, ending: string) =>
    plantLease(ns, name, stateOf([]), {
      'leasehold.dev/history': `1 ${Date.now() - agoMs} 5 ${ending} a`,
    });
  await plant('incident', 7_200_000, 'forced');
  await Promise.all(['old-1', 'old-2'].map((name) => plant(name, 3_600_000, 'released')));
  for (let at = 1; at < IDLE_LOCKS.perNamespace; at++) await plant(`job-${at}`, 0, 'released');
  await startOperator({ in: ns, args: ['--collect-after=1s'] });
  await eventually(async () => {
    const names = (await ns.list('leases')).map(({ metadata }) => metadata.name);
    expect(names.filter((name) => !name.startsWith('job-')).sort()).toEqual([
      'incident',
      'leasehold-operator',
    ]);
    expect(names).toHaveLength(IDLE_LOCKS.perNamespace + 1);
  });
});
