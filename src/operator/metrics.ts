import { Counter, Gauge, Histogram, type Registry } from 'prom-client';
import type { Clock } from '../engine/clock.ts';
import { describeHolders } from '../lock/describe.ts';
import { OTHER_LOCKS, namingIn } from '../telemetry/metrics.ts';
import { type LeaseView, parentOf } from './lease-view.ts';
import { type Key, splitKey } from './resource.ts';
import { conditionOf } from './status.ts';
import type { World } from './world.ts';

export interface MetricSources {
  readonly world: World;
  readonly clock: Clock;
  readonly maxLocks: number;
  /** The operator's own election, which is nobody's lock. */
  readonly ownLease: Key;
  isLeader(): boolean;
  queueDepth(): number;
}

/** What is reported under one pair of labels: one lock, or all those past the limit. */
interface Row {
  readonly labels: { lock: string; lock_namespace: string };
  readonly values: Partial<Record<keyof typeof LOCK_GAUGES, number>>;
  readonly kinds: Map<string, number>;
  transitions: number;
}

const LOCK_GAUGES = {
  holders: 'Holders of the lock, without those of its keys and without a lock delay',
  waiters: 'Requests queued on the Lease',
  permits: 'Exclusive holds that may stand at once',
  oldest_hold_seconds: 'Age of the oldest hold, by wall clocks',
  oldest_wait_seconds: 'Age of the oldest queued request, by wall clocks',
  suspended: 'Whether spec.suspend is in force',
  ready: 'Whether the DistributedLock is Ready',
  unreadable: "Leases of the lock or its keys whose state can't be read",
  key_leases: "Leases of the lock's keys",
} as const;

function add(row: Row, name: keyof Row['values'], amount: number): void {
  row.values[name] = (row.values[name] ?? 0) + amount;
}

function count(row: Row, kind: string): void {
  row.kinds.set(kind, (row.kinds.get(kind) ?? 0) + 1);
}

/** The operator's metrics. Those of locks are computed at each scrape, and by the leader only. */
export class OperatorMetrics {
  readonly reconciles: Counter<'result'>;
  readonly reconcileSeconds: Histogram;
  readonly expiredHolders: Counter;
  readonly collectedLeases: Counter;
  readonly #sources: MetricSources;
  /** A lock keeps its own series for as long as it exists. */
  #named = new Set<Key>();
  /** The shared counter adds up differences, so that it doesn't fall when a lock goes. */
  #otherTransitions = { total: 0, last: new Map<Key, number>() };
  #rows: Row[] | undefined;

  constructor(registry: Registry, sources: MetricSources) {
    this.#sources = sources;
    const about = namingIn(registry);
    this.reconciles = new Counter({
      ...about('reconcile_total', 'Reconciles'),
      labelNames: ['result'],
    });
    for (const result of ['success', 'conflict', 'error']) this.reconciles.inc({ result }, 0);
    this.reconcileSeconds = new Histogram({
      ...about('reconcile_duration_seconds', 'Time that a reconcile took'),
      buckets: [0.001, 0.01, 0.05, 0.25, 1, 5],
    });
    this.expiredHolders = new Counter(
      about('holders_expired_total', 'Holders removed for silence'),
    );
    this.collectedLeases = new Counter(about('leases_collected_total', 'Idle Leases deleted'));

    const gauge = (
      name: string,
      help: string,
      labelNames: string[],
      fill: (gauge: Gauge) => void,
    ): Gauge =>
      new Gauge({
        ...about(name, help),
        labelNames,
        collect(): void {
          this.reset();
          fill(this);
        },
      });
    gauge('operator_is_leader', 'Whether this replica leads', [], (metric) =>
      metric.set(Number(sources.isLeader())),
    );
    gauge('reconcile_queue_depth', 'Locks waiting for a worker', [], (metric) =>
      metric.set(sources.queueDepth()),
    );

    const labelNames = ['lock', 'lock_namespace'];
    const rows = (): Row[] => this.#snapshot();
    for (const [name, help] of Object.entries(LOCK_GAUGES)) {
      gauge(`lock_${name}`, help, labelNames, (metric) => {
        for (const { labels, values } of rows()) {
          const value = values[name as keyof Row['values']];
          if (value !== undefined) metric.set(labels, value);
        }
      });
    }
    gauge(
      'lock_holders_by_kind',
      'Holders, by what they are',
      [...labelNames, 'kind'],
      (metric) => {
        for (const { labels, kinds } of rows()) {
          for (const [kind, value] of kinds) metric.set({ ...labels, kind }, value);
        }
      },
    );
    registry.registerMetric(
      new Counter({
        ...about('lock_transitions_total', 'Grants of the lock, without those of its keys'),
        registers: [],
        labelNames,
        collect(): void {
          this.reset();
          for (const { labels, transitions } of rows()) this.inc(labels, transitions);
        },
      }),
    );
  }

  /** A scrape asks for every metric in one turn of the event loop, so they share one pass. */
  #snapshot(): Row[] {
    if (!this.#rows) {
      this.#rows = this.#sources.isLeader() ? this.#measure() : [];
      queueMicrotask(() => (this.#rows = undefined));
    }
    return this.#rows;
  }

  #measure(): Row[] {
    const { world, maxLocks, ownLease } = this.#sources;
    const views = [...world.views].filter(([key]) => key !== ownLease);
    // Declared locks come first, and so are the first to get a free place.
    const locks = new Set(world.locks.keys());
    for (const [key, view] of views) locks.add(parentOf(view.lease) ?? key);
    this.#named = new Set([...this.#named].filter((key) => locks.has(key)));
    for (const key of locks) if (this.#named.size < maxLocks) this.#named.add(key);

    const rows = new Map<Key, Row>();
    const rowOf = (lock: Key): Row => {
      const key = this.#named.has(lock) ? lock : `${OTHER_LOCKS}/${OTHER_LOCKS}`;
      const { namespace, name } = splitKey(key);
      const labels = { lock: name, lock_namespace: namespace };
      const row = rows.get(key) ?? { labels, values: {}, kinds: new Map(), transitions: 0 };
      rows.set(key, row);
      return row;
    };
    for (const key of world.locks.keys()) {
      const ready = conditionOf(world.locks.get(key)?.status, 'Ready')?.status === 'True';
      const { values } = rowOf(key);
      values.ready = Math.min(values.ready ?? 1, Number(ready));
    }
    const other = { total: this.#otherTransitions.total, last: new Map<Key, number>() };
    for (const [key, view] of views) {
      const parent = parentOf(view.lease);
      const row = rowOf(parent ?? key);
      if (!view.record) add(row, 'unreadable', 1);
      if (parent !== undefined) {
        add(row, 'key_leases', 1);
        for (const holder of view.record?.state.holders ?? [])
          if (!holder.tombstone) count(row, 'key');
        continue;
      }
      this.#measureLock(row, view);
      const transitions = view.record?.state.transitions ?? 0;
      if (this.#named.has(key)) row.transitions = transitions;
      else {
        other.total += Math.max(0, transitions - (this.#otherTransitions.last.get(key) ?? 0));
        other.last.set(key, transitions);
        row.transitions = other.total;
      }
    }
    this.#otherTransitions = other;
    return [...rows.values()];
  }

  #measureLock(row: Row, { record }: LeaseView): void {
    if (!record) return;
    const wallMs = this.#sources.clock.wallMs();
    const oldest = (name: keyof Row['values'], times: (string | undefined)[]): void => {
      const ages = times.map((time) => (wallMs - Date.parse(time ?? '')) / 1000 || 0);
      row.values[name] = Math.max(row.values[name] ?? 0, ...ages);
    };
    const all = describeHolders(record);
    for (const { kind, mode } of all) count(row, kind === 'sidecar' ? mode : kind);
    const holders = all.filter((holder) => holder.kind !== 'lock-delay');
    const { waiters } = record.state;
    add(row, 'holders', holders.length);
    add(row, 'waiters', waiters.length);
    add(row, 'permits', record.policy.permits);
    add(row, 'suspended', Number(record.policy.suspend));
    oldest(
      'oldest_hold_seconds',
      holders.map((holder) => holder.acquireTime),
    );
    oldest(
      'oldest_wait_seconds',
      waiters.map((waiter) => waiter.requestTime),
    );
  }
}
