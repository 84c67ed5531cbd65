import { hostname } from 'node:os';
import { Operator } from '../operator/operator.ts';
import type { ListenAddress } from '../telemetry/listen.ts';
import { type LogLevel, createLogger } from '../telemetry/logger.ts';
import { apiRequestMetric, createRegistry } from '../telemetry/metrics.ts';
import { createTelemetryServer } from '../telemetry/server.ts';
import { type ClusterFlags, connect } from './cluster.ts';
import { serve } from './serving.ts';
import { systemClock, systemRandom } from './system.ts';

export interface OperatorFlags extends ClusterFlags {
  readonly watchNamespace?: readonly string[];
  readonly metricsListen: ListenAddress;
  readonly logLevel: LogLevel;
  readonly identity?: string;
  readonly leaseName: string;
  readonly leaseDuration: number;
  readonly collectAfter: number;
  readonly metricsMaxLocks: number;
  readonly disableHolderLabels?: boolean;
  readonly disableRoles?: boolean;
}

/** Runs until SIGTERM or SIGINT. */
export async function runOperator(flags: OperatorFlags): Promise<void> {
  const stopped = new Promise<NodeJS.Signals>((resolve) => {
    process.once('SIGTERM', resolve).once('SIGINT', resolve);
  });
  const log = createLogger(flags.logLevel);
  const registry = createRegistry();
  const { client, namespace } = await connect(flags, { onCall: apiRequestMetric(registry) });
  const operator = new Operator({
    client,
    clock: systemClock,
    random: systemRandom,
    log,
    registry,
    scope: {
      namespaces: flags.watchNamespace ?? [],
      holderLabels: !flags.disableHolderLabels,
      roles: !flags.disableRoles,
    },
    identity: flags.identity || hostname(),
    election: { namespace, name: flags.leaseName, durationMs: flags.leaseDuration },
    collectAfterMs: flags.collectAfter,
    metricsMaxLocks: flags.metricsMaxLocks,
  });

  const telemetry = createTelemetryServer(registry);
  await serve(
    telemetry,
    { name: 'metrics', flag: '--metrics-listen', address: flags.metricsListen },
    log,
  );
  operator.start();

  log.info({ signal: await stopped }, 'stopping');
  await operator.close();
  client.close();
  telemetry.close().closeAllConnections();
}
