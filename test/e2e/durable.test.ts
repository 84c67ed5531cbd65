// The examples of holds that outlast their pod.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { ROOT, eventually } from '../support/index.ts';
import { APPS, PATIENCE, apply, applyExample, get, kubectl, podsOf } from './platform.ts';

const ready = (lock: string) =>
  kubectl('wait', '--for=condition=Ready', `dlock/${lock}`, '--timeout=4m');

const holdersAre = (lock: string, holders: object[]) =>
  eventually(async () => {
    expect((await get('dlock', lock)).status.holders).toMatchObject(holders);
  }, PATIENCE);

const running = (app: string) =>
  eventually(async () => {
    const [pod] = await podsOf(app);
    return pod.status.phase === 'Running' && (pod.metadata.name as string);
  }, PATIENCE);

test('of three runs of the CronJob in one period, one works and all succeed', async () => {
  await applyExample('cronjob');
  await ready('hourly-sync');
  for (const jobs of [['one', 'two'], ['later']]) {
    for (const job of jobs) await kubectl('create', 'job', job, '--from=cronjob/hourly-sync');
    const names = jobs.map((job) => `job/${job}`);
    await kubectl('wait', '--for=condition=Complete', ...names, '--timeout=4m');
  }
  const logs = await kubectl('logs', '--selector=app=hourly-sync', '--ignore-errors');
  expect(logs.match(/syncing with token \d+/g)).toHaveLength(1);
  expect(await kubectl('logs', 'job/later')).toContain('minimum hold');
  await holdersAre('hourly-sync', [{ kind: 'min-hold' }]);
});

const RESTRICTED = {
  allowPrivilegeEscalation: false,
  capabilities: { drop: ['ALL'] },
  runAsNonRoot: true,
  runAsUser: 1000,
  seccompProfile: { type: 'RuntimeDefault' },
};

/**
 * The example with no way to reach the machine, in a namespace that would refuse it otherwise. An
 * emptyDir stands for /run, since the loss of a pod empties it as a reboot does.
 */
function harmlessRebootExample() {
  const text = readFileSync(join(ROOT, 'examples/kubernetes/node-reboot.yaml'), 'utf8');
  const items = parseAllDocuments(text.replaceAll('namespace: node-reboot', `namespace: ${APPS}`))
    .map((document) => document.toJS())
    .filter(({ kind }) => kind !== 'Namespace');
  const { spec } = items.at(-1).spec.template;
  const [agent] = spec.containers;
  Object.assign(spec, { hostPID: false, volumes: [{ name: 'run', emptyDir: {} }] });
  Object.assign(agent, {
    securityContext: RESTRICTED,
    args: ['echo', '-e', 'pretending to reboot'],
  });
  agent.volumeMounts[0].readOnly = false;
  const settings: Record<string, string> = { CHECK_SECONDS: '1', DRAIN_SELECTOR: 'app=tenant' };
  for (const variable of agent.env) variable.value = settings[variable.name] ?? variable.value;
  return { apiVersion: 'v1', kind: 'List', items };
}

function tenantOn(node: string) {
  const labels = { app: 'tenant' };
  const app = { name: 'app', image: 'node:24-slim', command: ['sleep', '3600'] };
  const spec = {
    nodeSelector: { 'kubernetes.io/hostname': node },
    terminationGracePeriodSeconds: 1,
    containers: [{ ...app, securityContext: RESTRICTED }],
  };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'tenant' },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  };
}

test('a node waits its turn, is drained, and holds the lock until it is back', async () => {
  const { metadata } = (await get('nodes')).items.findLast(({ spec }: any) => !spec.taints);
  const node: string = metadata.name;
  const isCordoned = async () => (await get('node', node)).spec.unschedulable === true;
  const example = harmlessRebootExample();
  onTestFinished(async () => {
    await kubectl('uncordon', node);
    await kubectl('delete', 'clusterrole,clusterrolebinding', 'node-reboot');
  });
  await apply(example);
  await apply(tenantOn(node));
  await ready('reboot');
  await kubectl('label', 'node', node, 'example.com/auto-reboot=true');
  const [agent, tenant] = await Promise.all([running('node-reboot'), running('tenant')]);
  const logged = (text: string) =>
    eventually(async () => expect(await kubectl('logs', agent)).toContain(text), PATIENCE);

  // Another node took the lock, and never came back.
  await apply({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'lost' } });
  const terms = ['--owner=lost', '--bound-to=node/lost'];
  await kubectl('exec', agent, '--', 'leasehold', 'acquire', 'reboot', ...terms);
  await holdersAre('reboot', [{ owner: 'lost', boundTo: { uid: expect.any(String) } }]);
  await kubectl('exec', agent, '--', 'touch', '/host/run/reboot-required');
  await logged('waiting for reboot');
  expect(await isCordoned()).toBe(false);

  await kubectl('delete', 'node', 'lost');
  await logged('pretending to reboot');
  expect(await isCordoned()).toBe(true);
  expect(await kubectl('get', 'pod', tenant, '--ignore-not-found')).toBe('');

  // While the node is down, so is its agent.
  await kubectl('label', 'node', node, 'example.com/auto-reboot-');
  await eventually(async () => (await podsOf('node-reboot')).length === 0, PATIENCE);
  const held = [{ durable: true, owner: node, boundTo: { name: node, uid: metadata.uid } }];
  await holdersAre('reboot', held);

  await kubectl('label', 'node', node, 'example.com/auto-reboot=true');
  await holdersAre('reboot', []);
  expect(await isCordoned()).toBe(false);
  await running('tenant');
});
