import { expect, test } from 'vitest';
import { isPortFree } from '../../src/cli/dev/ports.ts';
import { eventually, freshNamespace, startProcess } from '../support/index.ts';

test('a service account has the rights that it was given, and no others', async () => {
  const ns = await freshNamespace();
  const rule = { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['list'] };
  const { cluster } = await ns.serviceAccount([rule]);
  expect((await cluster.request('GET', ns.path('leases'))).status).toBe(200);
  expect((await cluster.request('GET', ns.path('secrets'))).status).toBe(403);
  expect((await ns.kubectl(['get', 'serviceaccount', 'default'])).code).toBe(0);
});

test('a process ends when the one that started it is killed', async () => {
  const script = `
    import { Child } from ${JSON.stringify(import.meta.resolve('../../src/cli/dev/child.ts'))};
    const server = "require('net').createServer().listen(0, '127.0.0.1', function () { console.log(this.address().port) })";
    Child.start(process.execPath, ['-e', server]).on('line', console.log);`;
  const parent = startProcess(process.execPath, ['--input-type=module', '-e', script]);
  const port = Number(await parent.until('printed a port', () => parent.lines[0]));
  expect(await isPortFree(port)).toBe(false);
  await parent.kill();
  await eventually(() => isPortFree(port));
});
