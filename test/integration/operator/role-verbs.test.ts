import { expect, test } from 'vitest';
import { freshNamespace, startOperator } from '../../support/index.ts';
import { OPERATOR_RULES } from './fixtures.ts';

const WITHOUT_PATCH = ['get', 'list', 'watch', 'create', 'update'];

test.concurrent.each([[WITHOUT_PATCH], [[...WITHOUT_PATCH, 'patch']]])(
  "an operator that may %j Leases grants the same in a lock's Role",
  async (verbs) => {
    const ns = await freshNamespace();
    const rules = [...OPERATOR_RULES.core, ...OPERATOR_RULES.optional].map((rule) =>
      rule.resources.includes('leases') ? { ...rule, verbs: [...verbs, 'delete'] } : rule,
    );
    const { kubeconfig } = await ns.serviceAccount(rules);
    await startOperator({ kubeconfig, args: [`--watch-namespace=${ns.name}`] });
    await ns.declareLock('report', { serviceAccountNames: ['app'] });
    expect((await ns.get('roles', 'leasehold:lock:report')).rules).toMatchObject([{ verbs }]);
    const { subjects } = await ns.get('rolebindings', 'leasehold:lock:report');
    expect(subjects).toMatchObject([{ name: 'app' }]);
  },
);
