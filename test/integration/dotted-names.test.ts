import { beforeAll, expect, test } from 'vitest';
import {
  type Namespace,
  eventually,
  freshNamespace,
  runLeasehold,
  startOperator,
  startSidecar,
} from '../support/index.ts';
import { createPod, gone, keyLease } from './operator/fixtures.ts';
import { KINDS, acquire, startBoth } from './stores/servers.ts';

let ns: Namespace;
beforeAll(async () => {
  ns = await freshNamespace();
  await startOperator({ in: ns, args: ['--lease-name=operator.example.test'] });
});

const leasehold = (...args: string[]) => runLeasehold(args, { env: { KUBECONFIG: ns.kubeconfig } });

test.concurrent(
  'an election of 63 characters with dots gets its Role, its label and its check',
  async () => {
    const name = '7be0d1aa.shop.example.test.'.padEnd(63, 'x');
    const [account] = await Promise.all([ns.serviceAccount(), createPod(ns, 'web-0')]);
    await ns.declareLock(name, { labelHolders: true, serviceAccountNames: [account.name] });
    await eventually(() => account.cluster.call('GET', ns.path('leases', name)));
    const { kubeconfig } = account;
    const args = [`--election=${name}`];
    const sidecar = await startSidecar({ in: ns, kubeconfig, identity: 'web-0', args });
    await eventually(async () => {
      const { labels } = (await ns.get('pods', 'web-0')).metadata;
      expect(labels).toMatchObject({ [`holder.leasehold.dev/${name}`]: 'true' });
      expect((await sidecar.metrics.get(`/v1/elections/${name}/check`)).status).toBe(200);
    });
    expect((await leasehold('status', `lease.coordination.k8s.io/${name}`)).stdout).toContain(
      'web-0',
    );
  },
);

test.concurrent(
  "a lock's keys are kept apart from a lock whose name continues its own",
  async () => {
    const lock = 'orders.example';
    const lookalike = keyLease(lock, 'k').slice(0, 63);
    await ns.declareLock(lock, { keys: {}, leaseDurationSeconds: 4 });
    const sidecar = await startSidecar({ in: ns });
    const key = await acquire(sidecar, lock, 'k', { waitSeconds: 30 });
    expect(key.status).toBe(200);
    expect((await leasehold('run', lookalike, '--wait=0', '--', 'true')).code).toBe(0);

    const listed = JSON.parse((await leasehold('status', '-o', 'json')).stdout);
    expect(JSON.stringify(listed)).toContain(`"name":"${lookalike}"`);
    expect(JSON.stringify(listed)).toContain(`"name":"${lock}","key":"k","keyHash"`);

    await sidecar.api.delete(`/v1/holds/${key.body.id}`);
    await ns.delete('distributedlocks', lock);
    await gone(ns, 'leases', keyLease(lock, 'k'));
    expect(await ns.get('leases', lookalike)).toBeDefined();
  },
);

test.concurrent('a lock with dots has keys of its own on Redis and on PostgreSQL', async () => {
  const servers = await startBoth();
  const args = KINDS.map((kind) => `--store=${kind}=${servers[kind].url}`);
  const sidecar = await startSidecar({ in: ns, args });
  for (const store of KINDS) {
    for (const lock of [`${store}.example`, `${store}.example.test`]) {
      await ns.declareLock(lock, { keys: { store } });
      expect((await acquire(sidecar, lock, 'k', { waitSeconds: 30 })).status).toBe(200);
      expect((await acquire(sidecar, lock, 'k')).body.code).toBe('busy');
    }
  }
});
