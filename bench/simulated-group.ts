// The largest group at the default lease, on the simulator's clock. Its counts are exact, and its
// times leave out all CPU time, so they don't depend on the machine.
import type { MemberEvent } from '../src/engine/requests/groups.ts';
import { type Sidecar, Stage } from '../test/sim/stage.ts';
import type { Rig } from './rig.ts';
import { times } from './samples.ts';
import { TOLERANCE_SECONDS } from './witnesses.ts';

const LEASE_MS = 15_000;
const SETTLE_WITHIN_MS = 4 * LEASE_MS;

/** The longest that a message to or from the store takes. */
const LATENCY_MS = 10;

async function measure({ report, size }: Rig, witnessed: boolean): Promise<void> {
  const [members, shards] = [size(100, 4), size(1024, 8)];
  const name = `${members} simulated members, ${shards} shards, ${witnessed ? 'with' : 'no'} witnesses`;
  const stage = new Stage();
  const outageToleranceSeconds = witnessed ? TOLERANCE_SECONDS : 0;
  stage.server.declare('a', { shards, outageToleranceSeconds });
  const counts = { writes: 0, bytes: 0, grants: 0, losses: 0 };
  let recordBytes = 0;
  stage.server.onChange = (_address, copy): void => {
    recordBytes = copy.kind === 'present' ? JSON.stringify(copy.document).length : 0;
    counts.writes += 1;
    counts.bytes += members * recordBytes;
  };
  // Ids and names are as long as a Deployment's, since they are much of an entry's size.
  const { dice } = stage.timeline;
  const random = { fraction: () => dice.fraction(), id: () => dice.id().padEnd(24, '-') };
  const sidecars = times(members, (index) => {
    const identity = `workers-7d9c5b6f84-${String(index).padStart(5, 'x')}`;
    const pod = { name: identity, uid: crypto.randomUUID() };
    const node = `cluster-general-pool-node-${index}`;
    const sidecar = stage.sidecar(identity, { pod, random, node });
    sidecar.link.latencyMs = LATENCY_MS;
    return sidecar;
  });

  const owned = new Map<Sidecar, Set<string>>();
  const join = (sidecar: Sidecar): (() => void) => {
    const { engine, host } = sidecar;
    const ids = new Set<string>();
    const listener = (event: MemberEvent): void => {
      if (event.event === 'granted') {
        ids.add(event.id);
        counts.grants += 1;
      }
      if (event.event === 'lost') counts.losses += 1;
      if (event.event === 'yield' && event.id && ids.delete(event.id))
        void engine.release(event.id);
    };
    owned.set(sidecar, ids);
    const connection = engine.groups.join('a', { receivedAt: host.now(), listener });
    return () => (owned.delete(sidecar), connection.close());
  };
  const isEven = (): boolean => {
    const sizes = [...owned.values()].map((ids) => ids.size);
    const isWhole = sizes.reduce((a, b) => a + b) === shards;
    return isWhole && Math.max(...sizes) - Math.min(...sizes) <= 1;
  };
  const row = async <T>(what: string, change: () => T): Promise<T> => {
    const [startedAt, before] = [stage.now, { ...counts }];
    const result = change();
    await stage.pass(SETTLE_WITHIN_MS, isEven);
    if (!isEven()) throw new Error(`${name}: the shards did not settle after ${what}`);
    report.row(`${name}, ${what}`, {
      'ms to settle': stage.now - startedAt,
      'shards granted': counts.grants - before.grants,
      writes: counts.writes - before.writes,
    });
    return result;
  };

  const [first, second, ...rest] = sidecars as [Sidecar, Sidecar, ...Sidecar[]];
  await row('all but one start at once', () => [second, ...rest].map(join));
  await stage.pass(LEASE_MS / 2);
  const close = await row('one joins', () => join(first));

  const seconds = witnessed ? TOLERANCE_SECONDS : LEASE_MS / 1000;
  const calls = (): number => sidecars.reduce((sum, { link }) => sum + link.calls, 0);
  // Witnessed members need two rounds of writes to fall into step.
  await stage.pass(witnessed ? 2000 * seconds : LEASE_MS);
  const before = { ...counts, calls: calls() };
  await stage.pass(1000 * seconds);
  report.row(`${name}, at rest`, {
    'requests a second': (calls() - before.calls) / seconds,
    'writes a second': (counts.writes - before.writes) / seconds,
    'KB of record': recordBytes / 1000,
    'MB of watch events a second': (counts.bytes - before.bytes) / seconds / 1e6,
  });

  await row('an app dies', close);
  await row('a pod dies', () => (owned.delete(second), second.crash()));
  report.row(name, { 'holds lost': counts.losses });
}

export async function simulatedGroup(rig: Rig): Promise<void> {
  for (const witnessed of [false, true]) await measure(rig, witnessed);
}
