import type { KubeClient } from '../../src/kube/client.ts';
import { pino } from 'pino';
import { type MetricSources, OperatorMetrics } from '../../src/operator/metrics.ts';
import type { Injector } from '../../src/operator/webhook/injection.ts';
import { Webhook } from '../../src/operator/webhook/server.ts';
import { clusterMetrics } from '../../src/sidecar/cluster-metrics.ts';
import { groupMetrics } from '../../src/sidecar/group-metrics.ts';
import { LABELLED_LOCKS } from '../../src/sidecar/lock-labels.ts';
import { sidecarMetrics } from '../../src/sidecar/metrics.ts';
import { witnessMetrics } from '../../src/sidecar/witness-metrics.ts';
import {
  BatchingRegistry,
  OTHER_LOCKS,
  apiRequestMetric,
  createRegistry,
} from '../../src/telemetry/metrics.ts';
import { code, table, text } from './markdown.ts';

function noEngine(): never {
  throw new Error('the reference only registers metrics, and never collects them');
}

/** Lists the metrics that `register` adds. None is collected, so their sources may be empty. */
function metricTable(
  register: (registry: BatchingRegistry) => unknown,
  registry = new BatchingRegistry(),
): string {
  register(registry);
  const rows = registry.getMetricsAsArray().map((metric) => {
    const { labelNames = [] } = metric as { labelNames?: string[] };
    const labels = labelNames.map(code).join(', ');
    return [code(metric.name), String(metric.type), labels, text(metric.help)];
  });
  return table(['Metric', 'Type', 'Labels', 'Meaning'], rows);
}

export function metricsPage(): string[] {
  const other = code(`lock="${OTHER_LOCKS}"`);
  return [
    '# Metrics',
    'The sidecar and the operator serve these at `/metrics` on their metrics port. No label ever ' +
      'holds a key or an owner. [Monitoring](../monitoring.md) has the dashboard and the alerts.',
    '`increase()` misses what a counter held when it was first scraped. So Prometheus is given 0 ' +
      'for each new series of a counter or histogram, and its value from the next scrape on. ' +
      'Other readers, such as curl, always get the value.',
    '## Sidecar',
    `The first ${LABELLED_LOCKS} locks that a sidecar uses get series of their own, and the rest ` +
      `share ${other}.`,
    metricTable((registry) => {
      for (const add of [sidecarMetrics, groupMetrics, witnessMetrics, clusterMetrics])
        add(registry, noEngine);
    }),
    'A hold that a client or the guard gives up because its window is over counts as lost, for ' +
      'the reason that its history shows. `closed` means that the app hung up with no release, as ' +
      'after a crash or a pause. It is not counted if the app was told to stop, nor in the first ' +
      'quarter of a lease duration, when it may only have stopped waiting. Closing a stream that has no `keepAlive` is a release.',
    '## Operator',
    'Only the leading replica reports on locks. Locks beyond `--metrics-max-locks` share ' +
      `${other}: their counts are added up, their ages and maximums are the largest, and their ` +
      'readiness and minimums are the lowest.',
    metricTable((registry) => [
      new OperatorMetrics(registry, {} as MetricSources),
      new Webhook({} as Injector, {} as KubeClient, registry, pino({ enabled: false })),
    ]),
    '## Both',
    metricTable(apiRequestMetric, createRegistry()),
  ];
}
