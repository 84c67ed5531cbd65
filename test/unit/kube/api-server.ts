import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { type ServerOptions, createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { type ClientOptions, KubeClient } from '../../../src/kube/client.ts';
import { issueCertificate } from '../../../src/operator/webhook/issue.ts';
import { onCleanUp } from '../../support/cleanup.ts';

export const TLS = await issueCertificate(['127.0.0.1'], Date.now(), 3_600_000);

export interface Seen {
  url: URL;
  request: IncomingMessage;
  /** The client's port, which tells connections apart. */
  port: number | undefined;
  at: number;
}

/** An HTTPS server that answers as `handle` says, for what a real API server can't be made to do. */
export async function scriptedServer(
  handle: (response: ServerResponse, seen: Seen) => void,
  options: ServerOptions = {},
) {
  const calls: Seen[] = [];
  const server = createServer({ ...TLS, ...options }, (request, response) => {
    const url = new URL(request.url!, 'https://server');
    const seen = { url, request, port: request.socket.remotePort, at: performance.now() };
    calls.push(seen);
    handle(response, seen);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  const address = `https://127.0.0.1:${port}`;
  const client = (clientOptions?: ClientOptions) =>
    new KubeClient(
      { server: new URL(address), loadCredentials: async () => ({ headers: {}, ca: TLS.cert }) },
      clientOptions,
    );
  return { calls, port, address, client };
}
