import type { EngineOptions } from '../../engine/engine.ts';
import { PeerChannel } from '../../peers/channel.ts';
import { isGlobalName } from '../../protocol/names.ts';
import { memoryLimitBytes } from '../../sidecar/memory.ts';
import { Sidecar, type SidecarOptions } from '../../sidecar/sidecar.ts';
import { LeaseStore } from '../../stores/lease/store.ts';
import { openStores } from '../../stores/outside.ts';
import type { ServerStore } from '../../stores/server-store.ts';
import { type Logger, createLogger } from '../../telemetry/logger.ts';
import {
  type BatchingRegistry,
  apiRequestMetric,
  createRegistry,
} from '../../telemetry/metrics.ts';
import { connect } from '../cluster.ts';
import type { SidecarFlags } from './flags.ts';
import { openChannel } from './peers.ts';
import { exit } from '../exit.ts';
import { UsageError } from '../flags.ts';
import { growWhenBusy } from '../heap.ts';
import { participant } from '../participant.ts';
import { serve } from '../serving.ts';

type Storage = Pick<
  EngineOptions,
  'store' | 'keyStores' | 'undeclaredKeys' | 'peers' | 'globalLocks'
> &
  Pick<SidecarOptions, 'moreRoutes'>;

async function inCluster(
  flags: SidecarFlags,
  registry: BatchingRegistry,
  log: Logger,
): Promise<Storage> {
  if (flags.locks?.length) {
    throw new UsageError('--locks needs --standalone. In a cluster, apply the files with kubectl.');
  }
  const onCall = apiRequestMetric(registry);
  const { client, namespace } = await connect(flags, { onCall });
  log.info({ server: client.server, namespace }, 'using the cluster');
  const store = new LeaseStore(client, namespace, {
    onWatchFailure: ({ name }, { detail }) => log.warn({ lock: name, detail }, 'watch failed'),
  });
  const keyStores = await openStores(flags.store ?? [], namespace, {
    onTrouble: (name, detail) => log.warn({ store: name, detail }, 'store needs attention'),
  });
  // In the background: the sidecar starts, and serves locks on Leases, while a store is down.
  for (const keyStore of keyStores.values()) void report(keyStore, log);
  const { clusters: path, clusterName: own } = flags;
  if (path === undefined) return { store, keyStores };
  const { globalLocksOfSidecar } = await import('../clusters/sidecar.ts');
  const globalLocks = await globalLocksOfSidecar({ path, own, namespace, onCall, registry, log });
  return { store, keyStores, globalLocks };
}

async function report(store: ServerStore, log: Logger): Promise<void> {
  for (const { level, detail } of await store.check()) {
    if (level === 'ok') log.info({ store: store.name, detail }, 'using a store');
    else log.warn({ store: store.name, detail }, 'store needs attention');
  }
}

/** Resolves on the first signal. A second Ctrl-C ends the process, and leaves its holds to expire. */
function shutdownSignal(): Promise<void> {
  return new Promise((resolve) => {
    process.on('SIGTERM', () => resolve());
    process.once('SIGINT', () => resolve());
  });
}

export async function runSidecar(flags: SidecarFlags): Promise<void> {
  if (flags.standalone && flags.clusters)
    throw new UsageError("--standalone can't have --clusters.");
  const global = flags.election?.find(isGlobalName);
  if (global && !flags.clusters) throw new UsageError(`--election ${global} needs --clusters.`);
  const shutdown = shutdownSignal();
  const log = createLogger(flags.logLevel);
  const registry = createRegistry();
  const peers = new PeerChannel();
  const { moreRoutes, ...storage } = flags.standalone
    ? await (await import('./standalone.ts')).withoutCluster(flags, log)
    : await inCluster(flags, registry, log);
  const sidecar = new Sidecar({
    engine: {
      ...participant(flags),

      peers,
      ...storage,
      requireDeclared: flags.requireDeclared,
      terminationGraceMs: flags.terminationGracePeriod,
    },
    moreRoutes,
    elections: flags.election ?? [],
    appHealthUrl: flags.appHealthUrl,
    maxRenewalsPerSecond: flags.maxRenewalsPerSecond,
    registry,
    log,
  });
  // The health port opens last, because the app may call as soon as the start-up probe passes.
  await serve(sidecar.api, { name: 'api', flag: '--listen', address: flags.listen }, log);
  const metrics = { name: 'metrics', flag: '--metrics-listen', address: flags.metricsListen };
  await serve(sidecar.telemetry, metrics, log);
  openChannel(peers, sidecar.telemetry, flags, log);
  sidecar.start();
  growWhenBusy(memoryLimitBytes());

  await shutdown;
  log.info({ graceMs: flags.drainTimeout }, 'draining');
  await sidecar.drain(flags.drainTimeout);
  log.info('stopped');
  exit(0);
}
