import type { Registry } from 'prom-client';
import type { Store } from '../engine/store.ts';
import { Sidecar } from '../sidecar/sidecar.ts';
import { LeaseStore } from '../stores/lease.ts';
import { MemoryStore } from '../stores/memory.ts';
import { type Logger, createLogger } from '../telemetry/logger.ts';
import { apiRequestMetric, createRegistry } from '../telemetry/metrics.ts';
import { connect } from './cluster.ts';
import type { SidecarFlags } from './commands/sidecar.ts';
import { UsageError } from './flags.ts';
import { participant } from './participant.ts';
import { serve } from './serving.ts';

async function openStore(flags: SidecarFlags, registry: Registry, log: Logger): Promise<Store> {
  if (flags.standalone) {
    if (flags.requireDeclared) {
      throw new UsageError(
        '--require-declared needs a cluster: nothing is declared with --standalone.',
      );
    }
    log.warn('standalone: locks exclude nobody outside this process');
    return new MemoryStore(BigInt(Date.now()) * 1000n);
  }
  const { client, namespace } = await connect(flags, { onCall: apiRequestMetric(registry) });
  log.info({ server: client.server, namespace }, 'using the cluster');
  return new LeaseStore(client, namespace, {
    onWatchFailure: ({ name }, { detail }) => log.warn({ lock: name, detail }, 'watch failed'),
  });
}

/** Resolves on the first signal. A second Ctrl-C ends the process, and leaves its holds to expire. */
function shutdownSignal(): Promise<void> {
  return new Promise((resolve) => {
    process.on('SIGTERM', () => resolve());
    process.once('SIGINT', () => resolve());
  });
}

export async function runSidecar(flags: SidecarFlags): Promise<void> {
  const shutdown = shutdownSignal();
  const log = createLogger(flags.logLevel);
  const registry = createRegistry();
  const sidecar = new Sidecar({
    engine: {
      ...participant(flags),
      store: await openStore(flags, registry, log),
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
