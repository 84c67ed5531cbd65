import { expect } from 'vitest';
import { eventually } from './eventually.ts';
import type { Sidecar } from './processes.ts';
import { type Tenure, violationsAmong } from './tenures.ts';

interface ShardTenure extends Tenure {
  shard: number;
}

/**
 * Joins a group as a careful app does: each window counts from when it sent the request. It gives
 * back what it is asked for, unless it is `stubborn`.
 */
export async function joinGroup({ api }: Sidecar, group: string, body?: { value: string }) {
  const sentAt = performance.now();
  const stream = await api.stream(`/v1/groups/${group}/join`, body);
  const stop = (id: string) => {
    const tenure = app.standing.get(id);
    if (tenure) tenure.until = Math.min(tenure.until, performance.now());
    app.standing.delete(id);
  };
  const app = Object.assign(stream, {
    stubborn: false,
    /** By id. */
    standing: new Map<string, ShardTenure>(),
    tenures: [] as ShardTenure[],
    /** How often a window ended before the next one came. */
    lapses: 0,
    shards: () => [...app.standing.values()].map(({ shard }) => shard).toSorted((a, b) => a - b),
    count: (name: string) => stream.events.filter(({ event }) => event === name).length,
    giveBack: (id: string) => (stop(id), api.delete(`/v1/holds/${id}`)),
    /** Leaves in good order. */
    leave() {
      for (const id of app.standing.keys()) stop(id);
      const { id } = stream.events.findLast(({ event }) => event === 'joined');
      return api.delete(`/v1/holds/${id}`);
    },
    die() {
      for (const id of app.standing.keys()) stop(id);
      stream.close();
    },
  });
  const hear = (line: any) => {
    const { event, id, shard, token, validUntilMs } = line;
    const from = stream.receivedAt(line);
    if (event === 'granted') {
      app.tenures.push({ shard, token, from, until: Infinity });
      app.standing.set(id, app.tenures.at(-1)!);
    }
    for (const tenure of validUntilMs === undefined ? [] : app.standing.values()) {
      if (tenure.until < from) app.lapses += 1;
      tenure.until = sentAt + validUntilMs;
    }
    const ids = id === undefined ? [...app.standing.keys()] : [id];
    // An app that ignores `lost` may act until its last window ends, so its tenure isn't cut short.
    if (event === 'lost') for (const lost of ids) app.standing.delete(lost);
    if (event !== 'yield' || app.stubborn) return;
    for (const asked of ids) app.giveBack(asked).catch(() => undefined);
  };
  let heard = 0;
  // The stream has parsed each chunk by the time that this listener gets it.
  stream.response.on('data', () => {
    while (heard < stream.events.length) hear(stream.events[heard++]);
  });
  return app;
}

export type GroupApp = Awaited<ReturnType<typeof joinGroup>>;

/** Resolves once the apps have all `count` shards between them, and within one of each other. */
export function balanced(apps: readonly GroupApp[], count: number, timeoutMs = 60_000) {
  return eventually(
    () => {
      const sizes = apps.map(({ standing }) => standing.size);
      const all = apps.flatMap((app) => app.shards()).toSorted((a, b) => a - b);
      expect(all).toEqual([...Array(count).keys()]);
      expect(Math.max(...sizes) - Math.min(...sizes), sizes.join()).toBeLessThanOrEqual(1);
    },
    { timeoutMs, intervalMs: 10 },
  );
}

/** No two windows of one shard overlapped, and its tokens rose. */
export function expectOneOwnerEach(apps: readonly GroupApp[]) {
  const byShard = Map.groupBy(
    apps.flatMap(({ tenures }) => tenures),
    ({ shard }) => shard,
  );
  expect(byShard.values().some(({ length }) => length > 1)).toBe(true);
  expect([...byShard.values()].flatMap(violationsAmong)).toEqual([]);
}
