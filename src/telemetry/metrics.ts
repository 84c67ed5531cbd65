import { Counter, Gauge, Histogram, Registry } from 'prom-client';

export const METRIC_PREFIX = 'leasehold_';

/** The `lock` label of every lock past the limit. No lock can have this name. */
export const OTHER_LOCKS = '_other';

interface Naming {
  readonly name: string;
  readonly help: string;
  readonly registers: Registry[];
}

/** Gives the options that each metric of `registry` starts from. */
export function namingIn(registry: Registry): (name: string, help: string) => Naming {
  return (name, help) => ({ name: METRIC_PREFIX + name, help, registers: [registry] });
}

/** This many updates take well under a millisecond. */
const BATCH = 128;

/** Puts updates off until a scrape, or until there are many, so that no answer waits for one. */
export class BatchingRegistry extends Registry {
  readonly #pending: (() => void)[] = [];

  later(update: () => void): void {
    if (this.#pending.push(update) >= BATCH) this.#flush();
  }

  override metrics(): Promise<string> {
    this.#flush();
    return super.metrics();
  }

  #flush(): void {
    for (const update of this.#pending.splice(0)) update();
  }
}

/** A registry that also reports on the process itself. */
export function createRegistry(): BatchingRegistry {
  const registry = new BatchingRegistry();
  const gauge = (name: string, help: string, read: () => number): void => {
    registry.registerMetric(
      new Gauge({
        name: `${METRIC_PREFIX}process_${name}`,
        help,
        registers: [],
        collect(): void {
          this.set(read());
        },
      }),
    );
  };
  gauge('resident_memory_bytes', 'Resident memory', () => process.memoryUsage.rss());
  gauge('heap_used_bytes', 'JavaScript heap in use', () => process.memoryUsage().heapUsed);
  gauge('start_time_seconds', 'When it started', () => performance.timeOrigin / 1000);
  gauge('resources', 'Open sockets and timers', () => process.getActiveResourcesInfo().length);
  registry.registerMetric(
    new Counter({
      name: `${METRIC_PREFIX}process_cpu_seconds_total`,
      help: 'CPU time used',
      registers: [],
      collect(): void {
        const { user, system } = process.cpuUsage();
        this.reset();
        this.inc((user + system) / 1e6);
      },
    }),
  );
  return registry;
}

export type ApiObserver = (verb: string, code: string, seconds: number) => void;

export function apiRequestMetric(registry: BatchingRegistry): ApiObserver {
  const histogram = new Histogram({
    name: `${METRIC_PREFIX}api_request_duration_seconds`,
    help: 'Calls to the Kubernetes API server',
    labelNames: ['verb', 'code'],
    buckets: [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5],
    registers: [registry],
  });
  return (verb, code, seconds) => registry.later(() => histogram.observe({ verb, code }, seconds));
}
