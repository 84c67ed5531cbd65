import type { Registry } from 'prom-client';
import type { EngineOptions } from '../engine/engine.ts';
import { Sidecar } from '../sidecar/sidecar.ts';
import { LeaseStore } from '../stores/lease.ts';
import { MemoryStore } from '../stores/memory.ts';
import { openStores } from '../stores/outside.ts';
import type { ServerStore } from '../stores/server-store.ts';
import { type Logger, createLogger } from '../telemetry/logger.ts';
import { apiRequestMetric, createRegistry } from '../telemetry/metrics.ts';
import { connect } from './cluster.ts';
import type { SidecarFlags } from './commands/sidecar.ts';
import { UsageError } from './flags.ts';
import { keepHeapSmall } from './heap.ts';
import { participant } from './participant.ts';
import { serve } from './serving.ts';

type Storage = Pick<EngineOptions, 'store' | 'keyStores'>;

function inMemory(flags: SidecarFlags, log: Logger): Storage {
  if (flags.requireDeclared) {
    throw new UsageError(
      '--require-declared needs a cluster: nothing is declared with --standalone.',
    );
  }
  log.warn('standalone: locks exclude nobody outside this process');
  if (flags.store?.length) log.warn('standalone: --store is ignored, and keys are in memory too');
  return { store: new MemoryStore(BigInt(Date.now()) * 1000n) };
}

async function inCluster(flags: SidecarFlags, registry: Registry, log: Logger): Promise<Storage> {
  const { client, namespace } = await connect(flags, { onCall: apiRequestMetric(registry) });
  log.info({ server: client.server, namespace }, 'using the cluster');
  const store = new LeaseStore(client, namespace, {
    onWatchFailure: ({ name }, { detail }) => log.warn({ lock: name, detail }, 'watch failed'),
  });
  const keyStores = await openStores(flags.store ?? [], namespace, {
    onTrouble: (name, detail) => log.warn({ store: name, detail }, 'store needs attention'),
  });
  // In the background: the sidecar starts, and serves locks on Leases, while a store is down.
  for (const keyStore of keyStores.values()) void report(keyStore, log);
  return { store, keyStores };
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
  keepHeapSmall();
  const shutdown = shutdownSignal();
  const log = createLogger(flags.logLevel);
  const registry = createRegistry();
  const sidecar = new Sidecar({
    engine: {
      ...participant(flags),
      ...(flags.standalone ? inMemory(flags, log) : await inCluster(flags, registry, log)),
      requireDeclared: flags.requireDeclared,
      undeclaredKeys: flags.standalone,
    },
    elections: flags.election ?? [],
    appHealthUrl: flags.appHealthUrl,
    registry,
    log,
  });
  // Health comes last: once the start-up probe passes, the app may call.
  await serve(sidecar.api, { name: 'api', flag: '--listen', address: flags.listen }, log);
  const metrics = { name: 'metrics', flag: '--metrics-listen', address: flags.metricsListen };
  await serve(sidecar.telemetry, metrics, log);
  sidecar.start();

  await shutdown;
  log.info({ graceMs: flags.drainTimeout }, 'draining');
  await sidecar.drain(flags.drainTimeout);
  log.info('stopped');
  process.exit(0);
}
