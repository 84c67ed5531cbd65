import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { connect } from '../src/cli/cluster.ts';
import { systemClock, systemRandom } from '../src/cli/system.ts';
import type { PodRef } from '../src/lock/entry.ts';
import { PeerChannel } from '../src/peers/channel.ts';
import { LIMITS } from '../src/protocol/limits.ts';
import { Sidecar } from '../src/sidecar/sidecar.ts';
import { LeaseStore } from '../src/stores/lease/store.ts';
import { createLogger } from '../src/telemetry/logger.ts';
import { BatchingRegistry } from '../src/telemetry/metrics.ts';
import type { Namespace } from '../test/support/index.ts';
import { Client } from './client.ts';

const HOST = '127.0.0.1';

async function listen(server: Server): Promise<AddressInfo> {
  await once(server.listen(0, HOST), 'listening');
  return server.address() as AddressInfo;
}

/**
 * Runs a whole sidecar inside this process, with its own ports and its own connections to the API
 * server. A hundred processes would each have to compile the code, which two cores can't afford.
 */
export async function startGuest(
  ns: Namespace,
  pod: PodRef,
  node: string,
): Promise<{ client: Client; stop: () => Promise<void> }> {
  const { client } = await connect({ kubeconfig: ns.kubeconfig });
  const peers = new PeerChannel();
  const store = new LeaseStore(client, ns.name);
  const sidecar = new Sidecar({
    engine: { store, peers, pod, identity: pod.name, clock: systemClock, random: systemRandom },
    elections: [],
    appHealthUrl: undefined,
    maxRenewalsPerSecond: LIMITS.renewalsPerSecond,
    registry: new BatchingRegistry(),
    log: createLogger('error'),
  });
  const [api, bound] = [await listen(sidecar.api), await listen(sidecar.telemetry)];
  peers.open({ address: { host: HOST, port: bound.port }, bound, node, now: systemClock.now() });
  return { client: new Client(`http://${HOST}:${api.port}`), stop: () => sidecar.drain(0) };
}
