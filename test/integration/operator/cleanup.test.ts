import { describe, expect, test } from 'vitest';
import {
  type Namespace,
  consistently,
  eventually,
  freshNamespace,
  runLeasehold,
  startLeasehold,
  startOperator,
} from '../../support/index.ts';
import {
  OPERATOR_RULES,
  condition,
  createPod,
  entry,
  keyLease,
  operatorAccount,
  plantLease,
  stateOf,
} from './fixtures.ts';

async function finalizersIn(ns: Namespace) {
  const kinds = ['distributedlocks', 'leases', 'roles', 'rolebindings'] as const;
  const objects = (await Promise.all(kinds.map((kind) => ns.list(kind)))).flat();
  return objects.flatMap(({ metadata }) => metadata.finalizers ?? []);
}

function cleanup(ns: Namespace, args: string[] = [], KUBECONFIG = ns.kubeconfig) {
  return runLeasehold(['cleanup', '-n', ns.name, ...args], { env: { KUBECONFIG } });
}

describe.concurrent('leasehold cleanup', () => {
  test('it waits for a holder, a running operator puts nothing back, and a new one does', async () => {
    const ns = await freshNamespace();
    const { kubeconfig } = await operatorAccount(ns);
    const operator = await startOperator({ in: ns });
    await ns.declareLock('held', { serviceAccountNames: ['default'] });
    await ns.declareLock('free');
    await ns.patch('leases', 'held', stateOf([entry('web-0')]));

    const child = startLeasehold(['cleanup', '-n', ns.name], { env: { KUBECONFIG: kubeconfig } });
    await child.until('waited', () => child.lines.find((line) => line.includes('held by web-0')));
    await consistently(async () => (await finalizersIn(ns)).length === 6, 500, 200);
    await ns.patch('leases', 'held', stateOf([]));
    expect(await child.exited).toMatchObject({ code: 0 });
    expect(child.lines.at(-1)).toContain(`Cleaned up 2 locks in ${ns.name}.`);
    await condition(ns, 'held', 'Ready', { reason: 'CleanedUp' });
    expect(await finalizersIn(ns)).toEqual([]);

    await operator.stop();
    await startOperator({ in: ns });
    await condition(ns, 'held', 'Ready', { status: 'True' });
    await eventually(async () => expect(await finalizersIn(ns)).toHaveLength(6));
  });

  test('with the operator gone, it removes dead holders and labels, and frees a stuck namespace', async () => {
    const ns = await freshNamespace();
    const operator = await startOperator({ in: ns });
    const pod = await createPod(ns, 'web-0');
    await ns.declareLock('web', { labelHolders: true });
    await ns.declareLock('orders', {
      keys: {},
      leaseDurationSeconds: 2,
      serviceAccountNames: ['a'],
    });
    await ns.patch('leases', 'web', stateOf([entry('web-0', { pod })]));
    await eventually(
      async () => 'leasehold.dev/holder' in (await ns.get('pods', 'web-0')).metadata.labels,
    );
    await operator.kill();
    await ns.patch('leases', 'web', stateOf([entry('web-0', { pod, durationMs: 2000 })]));
    await plantLease(ns, keyLease('orders', 'a'), stateOf([]), {
      'leasehold.dev/data': '{"a":"1"}',
    });
    await ns.delete('distributedlocks', 'orders');

    expect(await cleanup(ns)).toMatchObject({ code: 0 });
    expect((await ns.get('pods', 'web-0')).metadata.labels).toEqual({ app: 'web' });
    expect((await ns.list('distributedlocks')).map((lock) => lock.metadata.name)).toEqual(['web']);
    expect(await ns.get('leases', keyLease('orders', 'a'))).toBeUndefined();
    const path = `/api/v1/namespaces/${ns.name}`;
    await ns.cluster.call('DELETE', path);
    await eventually(async () => (await ns.cluster.request('GET', path)).status === 404, {
      timeoutMs: 60_000,
      intervalMs: 250,
    });
  });

  test('a timeout names the holders, of keys too, and takes nothing away', async () => {
    const ns = await freshNamespace();
    await startOperator({ in: ns });
    await ns.declareLock('orders', { keys: {} });
    await ns.declareLock('free');
    await plantLease(ns, keyLease('orders', 'a'), stateOf([entry('web\u001b[2J')]));
    const { kubeconfig } = await ns.serviceAccount(OPERATOR_RULES.core);
    const { code, stdout, stderr } = await cleanup(ns, ['--timeout=500ms'], kubeconfig);
    expect(code).toBe(1);
    expect(stdout).toContain('Skipping pods');
    expect(stderr).toContain(`A key of ${ns.name}/orders is held by web`);
    expect(stdout + stderr).not.toContain('\u001b');
    expect(await finalizersIn(ns)).toHaveLength(4);
  });

  test('a missing right is named', async () => {
    const ns = await freshNamespace();
    const { code, stderr } = await cleanup(ns, [], (await ns.serviceAccount()).kubeconfig);
    expect(code).toBe(1);
    expect(stderr).toContain('grant "list" on distributedlocks');
  });
});
