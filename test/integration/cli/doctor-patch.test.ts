import { expect, test } from 'vitest';
import { freshNamespace, runLeasehold } from '../../support/index.ts';

test('doctor warns of what an account without `patch` on Leases loses', async () => {
  const ns = await freshNamespace();
  const rbacOf = async (...more: string[]) => {
    const verbs = ['get', 'list', 'watch', 'create', 'update', ...more];
    const rule = { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs };
    const { name } = await ns.serviceAccount([rule]);
    const env = { KUBECONFIG: ns.kubeconfig };
    const { stdout } = await runLeasehold(['doctor', '--account', name], { env });
    return stdout.split('\n').find((line) => line.includes(' rbac '));
  };
  expect(await rbacOf()).toMatch(/^warn .* but not patch\. Locks stay safe.*lose its holds/);
  expect(await rbacOf('patch')).toMatch(/^ok .*update, patch all Leases/);
});
