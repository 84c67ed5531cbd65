// Runs around each scenario file. The file finds the chart installed, and has a namespace of its
// own. Everything runs with the chart's RBAC, in namespaces that enforce Pod Security `restricted`.
import { afterAll, afterEach, beforeAll } from 'vitest';
import { codeBlock } from '../support/manual.ts';
import { APPS, SYSTEM, helmHasRelease, kubectl, shell } from './platform.ts';

async function showCluster() {
  for (const args of [
    ['get', 'pods,distributedlocks,leases', '--all-namespaces'],
    [
      'get',
      'events',
      '--all-namespaces',
      '--field-selector=type=Warning,reason!=MissingClusterDNS',
    ],
    ['logs', `--namespace=${SYSTEM}`, '--selector=app.kubernetes.io/name=leasehold', '--tail=30'],
    ['logs', '--selector=leasehold.dev/inject', '--container=leasehold', '--prefix', '--tail=8'],
  ]) {
    console.log(await kubectl(...args).catch(String));
  }
}

async function createNamespace(name: string) {
  await kubectl('create', 'namespace', name);
  await kubectl('label', 'namespace', name, 'pod-security.kubernetes.io/enforce=restricted');
}

beforeAll(async () => {
  await createNamespace(APPS);
  if (await helmHasRelease()) return;
  await createNamespace(SYSTEM);
  await shell(codeBlock('docs/install.md', 'Install the chart', 'sh')).catch(async (error) => {
    await showCluster();
    throw error;
  });
});

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') await showCluster();
});

afterAll(() => kubectl('delete', 'namespace', APPS, '--ignore-not-found', '--wait=false'));
