import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect } from 'vitest';
import type { Signed } from '../../../src/engine/peers.ts';
import { PEER_PATH, SIGNATURE_HEADER, headersFor } from '../../../src/peers/wire.ts';
import { startFaultProxy } from '../../support/fault-proxy.ts';
import {
  HttpClient,
  type Namespace,
  type Sidecar,
  eventually,
  onCleanUp,
  startSidecar,
} from '../../support/index.ts';
import { type App, holding, waiting } from '../faults/apps.ts';

export const LEASE_MS = 6000;

/** Its long lease outlasts any test, so a test that sees a failover has seen a quick one. */
export const TOLERANT = { leaseDurationSeconds: LEASE_MS / 1000, outageToleranceSeconds: 600 };

export async function post(address: string, message: Signed) {
  const headers = { [SIGNATURE_HEADER]: message.signature };
  const response = await new HttpClient(address).send('POST', PEER_PATH, message.text, { headers });
  const signature = String(response.headers[SIGNATURE_HEADER]);
  return { status: response.statusCode!, reply: { text: await text(response), signature } };
}

/** The pod network in front of one sidecar. A test can cut it, or answer in the sidecar's place. */
async function startRelay() {
  const handle = async (request: IncomingMessage, response: ServerResponse) => {
    const signature = String(request.headers[SIGNATURE_HEADER]);
    try {
      const message = { text: await text(request), signature };
      if (relay.isCut) return;
      const reply = relay.answer?.(message) ?? (await forward(message));
      if (reply) response.writeHead(200, headersFor(reply)).end(reply.text);
      else response.writeHead(204).end();
    } catch {
      response.destroy();
    }
  };
  const server = createServer((request, response) => void handle(request, response));
  const forward = async (request: Signed) => {
    const { status, reply } = await post(relay.target, request);
    if (status !== 200) return undefined;
    relay.exchanges.push({ request, reply });
    return reply;
  };
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => server.close().closeAllConnections());
  const relay = {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    target: '',
    isCut: false,
    answer: undefined as ((request: Signed) => Signed) | undefined,
    exchanges: [] as { request: Signed; reply: Signed }[],
  };
  return relay;
}

/** A sidecar whose ways to the API server and from its peers can each be cut. */
export async function startPeer(ns: Namespace) {
  const [proxy, relay] = await Promise.all([startFaultProxy(ns), startRelay()]);
  const args = [`--peer-address=${relay.address}`];
  const sidecar = await startSidecar({ in: ns, kubeconfig: proxy.kubeconfig, args });
  relay.target = sidecar.metrics.address;
  return Object.assign(sidecar, { proxy, relay });
}

/** Resolves once `holder` knows its hold to be witnessed by exactly these sidecars. */
export function witnessedBy(holder: Sidecar, lock: string, witnesses: Sidecar[]) {
  return eventually(async () => {
    const { holders } = (await holder.api.get(`/v1/locks/${lock}`)).body;
    expect(holders[0].identity).toBe(holder.identity);
    expect(holders[0].witnesses.toSorted()).toEqual(witnesses.map((s) => s.identity).toSorted());
  });
}

/** A declared lock with a holder, and one waiter that has become its witness. */
export async function startPair(ns: Namespace, lock: string, spec: object = TOLERANT) {
  await ns.declareLock(lock, spec);
  const [leader, witness] = await Promise.all([startPeer(ns), startPeer(ns)]);
  const holder = await holding(leader, lock);
  const waiter = await waiting(witness, lock);
  await witnessedBy(leader, lock, [witness]);
  return { leader, witness, holder, waiter };
}

/** Waits until the app is renewed after `durationMs` from now, each time within its last window. */
export async function expectUnbrokenFor(durationMs: number, app: App) {
  const until = performance.now() + durationMs;
  await app.next(
    (event) =>
      event.event === 'lost' || (event.event === 'renewed' && app.receivedAt(event) > until),
    durationMs + 30_000,
  );
  expect(app.names).toEqual(['granted']);
  const windows = app.events.filter(({ event }) => event === 'granted' || event === 'renewed');
  let end = Infinity;
  for (const [index, window] of windows.entries()) {
    expect(window.token).toBe(windows[0].token);
    expect(window.validForMs).toBeLessThanOrEqual((2 * LEASE_MS) / 3);
    expect(app.receivedAt(window), `window ${index}`).toBeLessThan(end);
    // The deadline is the end of the longest window, and the others count from the same start.
    const longest = Math.max(...windows.map(({ validUntilMs }) => validUntilMs));
    end = app.deadline() - longest + window.validUntilMs;
  }
}

export async function metricsOf(sidecar: Sidecar): Promise<string> {
  return (await sidecar.metrics.get('/metrics')).body;
}
