import { once } from 'node:events';
import { type AddressInfo, type Socket, connect, createServer } from 'node:net';
import { onCleanUp } from './cleanup.ts';
import type { Namespace } from './cluster.ts';
import { startSidecar } from './processes.ts';

/** The round trips of six sidecars, from the nearest to the farthest. */
export const ROUND_TRIPS_MS = [2, 2, 20, 20, 40, 100];

/** Timers of one length fire in the order in which they were set, so the bytes keep their order. */
function forward(from: Socket, to: Socket, delayMs: number) {
  from.setNoDelay().on('error', () => {});
  from.on('data', (chunk) => setTimeout(() => to.write(chunk), delayMs));
  from.on('close', () => setTimeout(() => to.destroySoon(), delayMs));
}

/** Gives a URL that leads to the loopback server at `url`, with half of the round trip each way. */
export async function atDistance(url: string, roundTripMs: number) {
  const target = new URL(url);
  const sockets = new Set<Socket>();
  const relay = createServer((near) => {
    const far = connect(Number(target.port), '127.0.0.1');
    sockets.add(near.on('close', () => sockets.delete(near)));
    forward(near, far, roundTripMs / 2);
    forward(far, near, roundTripMs / 2);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  return url.replace(`:${target.port}`, `:${(relay.address() as AddressInfo).port}`);
}

export interface DistantOptions {
  /** The URLs of outside stores, by name. */
  stores?: Record<string, string>;
  /** A service account's, in place of the administrator's. */
  token?: string;
}

/**
 * Sends a sidecar's connections to the ports in TEST_PORTS through their relays. A store's address is
 * part of its pin, so sidecars at different distances must still have the same URL for it.
 */
const REDIRECT = new URL('redirect-ports.js', import.meta.url);

/** Starts a sidecar whose API server and stores are all `roundTripMs` away. */
export async function startDistantSidecar(
  ns: Namespace,
  roundTripMs: number,
  { stores = {}, token = ns.cluster.access.token }: DistantOptions = {},
) {
  const server = await atDistance(ns.cluster.access.server, roundTripMs);
  const kubeconfig = ns.cluster.writeKubeconfig(ns.name, { server, token });
  const ports: Record<string, string> = {};
  for (const url of Object.values(stores)) {
    ports[new URL(url).port] = new URL(await atDistance(url, roundTripMs)).port;
  }
  const args = Object.entries(stores).map(([name, url]) => `--store=${name}=${url}`);
  const env = { NODE_OPTIONS: `--import=${REDIRECT.href}`, TEST_PORTS: JSON.stringify(ports) };
  return startSidecar({ in: ns, kubeconfig, args, env });
}

/** Gives a lock its policy as the operator would, so that no operator competes for the machine. */
export function createLock(ns: Namespace, name: string, policy: object) {
  const annotations = { 'leasehold.dev/policy': JSON.stringify(policy) };
  return ns.create('leases', { metadata: { name, annotations } });
}
