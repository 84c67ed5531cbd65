import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { type AddressInfo, connect, createServer } from 'node:net';
import { expect, test } from 'vitest';
import { KubeClient, MAX_CALLS } from '../../../src/kube/client.ts';
import { LEASES } from '../../../src/kube/resources.ts';
import { onCleanUp } from '../../support/cleanup.ts';
import { eventually } from '../../support/eventually.ts';
import { TLS, scriptedServer } from './api-server.ts';

const lease = (name: string) => ({ resource: LEASES, namespace: 'ns', name });
const PATIENT = { timeoutMs: 60_000 };

test('a call gets past connections on which the handshake is never answered', async () => {
  const { port, calls } = await scriptedServer((response) => response.end('{}'));
  let connections = 0;
  const front = createServer((socket) => {
    socket.on('error', () => {});
    if (++connections <= 3) return;
    socket.pipe(connect(port, '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  await once(front.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => void front.close());
  const kube = new KubeClient({
    server: new URL(`https://127.0.0.1:${(front.address() as AddressInfo).port}`),
    loadCredentials: async () => ({ headers: {}, ca: TLS.cert }),
  });
  expect(await kube.call('update', lease('a'), { body: {} })).toMatchObject({ ok: true });
  expect(calls).toHaveLength(1);
});

test('urgent calls go first, and a timeout in the queue costs no connection', async () => {
  const stalled: ServerResponse[] = [];
  const { calls, client } = await scriptedServer((response, { url }) => {
    if (url.pathname.endsWith('/slow')) stalled.push(response);
    else response.end('{}');
  });
  const kube = client();
  for (let index = 0; index < MAX_CALLS; index++) void kube.call('get', lease('slow'), PATIENT);
  await eventually(() => stalled.length === MAX_CALLS);
  const queued = [
    kube.call('get', lease('ordinary'), PATIENT),
    kube.call('get', lease('urgent'), { ...PATIENT, urgent: true }),
  ];
  expect(await kube.call('get', lease('hasty'), { timeoutMs: 20 })).toMatchObject({ status: 0 });
  const freed = stalled[0]!.req.socket.remotePort;
  stalled[0]!.end('{}');
  await Promise.all(queued);
  expect(
    calls.slice(MAX_CALLS).map(({ url, port }) => [url.pathname.split('/').at(-1), port]),
  ).toEqual([
    ['urgent', freed],
    ['ordinary', freed],
  ]);
  kube.close();
});
