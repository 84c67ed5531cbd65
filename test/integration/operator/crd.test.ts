import { beforeAll, describe, expect, test } from 'vitest';
import { DEFAULT_POLICY } from '../../../src/lock/policy.ts';
import { type Namespace, freshNamespace } from '../../support/index.ts';
import { lockObject } from './fixtures.ts';

let ns: Namespace;
beforeAll(async () => {
  ns = await freshNamespace();
});

describe.concurrent('the CRD', () => {
  test('a lock with no spec gets the policy of an undeclared one', async () => {
    const { spec } = await ns.create('distributedlocks', lockObject('bare'));
    expect(spec).toEqual({ ...DEFAULT_POLICY, labelHolders: false, serviceAccountNames: [] });
  });

  test.each([
    ['leaseDurationSeconds', { leaseDurationSeconds: 1 }],
    ['leaseDurationSeconds', { leaseDurationSeconds: 3601 }],
    ['outageToleranceSeconds', { outageToleranceSeconds: -1 }],
    ['outageToleranceSeconds', { outageToleranceSeconds: 1801 }],
    ['permits', { permits: 0 }],
    ['permits', { permits: 129 }],
    ['order', { order: 'LIFO' }],
    ['needs order: Priority', { preemptionPolicy: 'PreemptLowerPriority' }],
    ['yieldGraceSeconds', { yieldGraceSeconds: -1 }],
    ['lockDelaySeconds', { lockDelaySeconds: -1 }],
    ['maxHoldSeconds', { maxHoldSeconds: 0 }],
    ['serviceAccountNames', { serviceAccountNames: ['other:account'] }],
    ['serviceAccountNames', { serviceAccountNames: ['twice', 'twice'] }],
    ['keys.store', { keys: { store: 'redis://host' } }],
  ])('a bad spec is refused with "%s": %j', async (named, spec) => {
    await expect(ns.create('distributedlocks', lockObject('bad', spec))).rejects.toThrow(named);
  });

  test.each(['x'.repeat(64), `a.${'0'.repeat(64)}`])('the name %s is refused', async (name) => {
    await expect(ns.create('distributedlocks', lockObject(name))).rejects.toThrow('at most 63');
  });

  test('pre-emption is allowed under Priority', async () => {
    const spec = { order: 'Priority', preemptionPolicy: 'PreemptLowerPriority' };
    expect(await ns.create('distributedlocks', lockObject('ranked', spec))).toMatchObject({ spec });
  });

  test("keys can't be added, changed or removed, and the rest can change", async () => {
    await ns.create('distributedlocks', lockObject('plain'));
    const keyed = await ns.create('distributedlocks', lockObject('keyed', { keys: {} }));
    expect(keyed.spec.keys).toEqual({ store: 'kubernetes' });
    const change = (name: string, spec: unknown) => ns.patch('distributedlocks', name, { spec });
    await expect(change('plain', { keys: {} })).rejects.toThrow("keys can't be added");
    await expect(change('keyed', { keys: { store: 'b' } })).rejects.toThrow("can't be changed");
    await expect(change('keyed', { keys: null })).rejects.toThrow('or removed');
    await expect(change('keyed', null)).rejects.toThrow('or removed');
    expect((await change('keyed', { permits: 3 })).spec.permits).toBe(3);
  });
});
