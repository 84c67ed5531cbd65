import { type AddressInfo, connect, createServer } from 'node:net';
import { expect, test } from 'vitest';
import { freshNamespace, onCleanUp, runLeasehold, startSidecar } from '../../support/index.ts';
import { startRedis } from '../../support/store-servers.ts';
import { acquire } from './servers.ts';

/** A Redis that answers INFO, but not in a script: there it gets SAVE, which no script may call. */
async function refusingInScripts() {
  const { url, port } = await startRedis();
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    for (const socket of [near, far]) {
      socket.on('error', () => {}).on('close', () => [near.destroy(), far.destroy()]);
    }
    near.setEncoding('latin1').on('data', (text: string) => {
      far.write(text.replaceAll("'INFO', 'replication'", "'SAVE'".padEnd(21)), 'latin1');
    });
    far.pipe(near);
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onCleanUp(() => server.close());
  return url.replace(`:${port}`, `:${(server.address() as AddressInfo).port}`);
}

async function withoutInfo() {
  return (await startRedis({ args: ['--rename-command', 'INFO', ''] })).url;
}

test.concurrent.for([
  ['in a script', refusingInScripts],
  ['everywhere', withoutInfo],
] as const)('doctor, the log and a request say that Redis refuses INFO %s', async ([, start]) => {
  const says = /"managed".*refuses INFO inside a script.*on PostgreSQL or on Leases/;
  const [ns, url] = await Promise.all([freshNamespace(), start()]);
  const env = { KUBECONFIG: ns.kubeconfig, LEASEHOLD_STORE: `managed=${url}` };
  expect(await runLeasehold(['doctor'], { env })).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(says),
  });

  const sidecar = await startSidecar({ in: ns, env });
  await sidecar.until('warned', () => sidecar.logs().some(({ detail }) => says.test(detail)));
  const annotations = { 'leasehold.dev/policy': JSON.stringify({ keys: { store: 'managed' } }) };
  await ns.create('leases', { metadata: { name: 'orders', annotations } });
  // Waiting would not help, so it is refused although it may wait.
  const { body } = await acquire(sidecar, 'orders', 'k', { waitSeconds: 600 });
  expect(body).toMatchObject({ status: 503, detail: expect.stringMatching(says) });
});
