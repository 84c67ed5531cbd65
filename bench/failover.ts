import { join } from 'node:path';
import {
  type Child,
  type Namespace,
  eventually,
  sleep,
  startProcess,
} from '../test/support/index.ts';
import { clientGoLeads, startClientGo } from './client-go.ts';
import { type Series, progress } from './report.ts';
import { type Pod, type Rig, startPod, stopAll } from './rig.ts';

export const FAILOVERS = [
  {
    ours: 'App killed, to the next leader',
    theirs: 'client-go after SIGKILL',
    label: "The leader's app is killed",
  },
  {
    ours: 'App exits, to the next leader',
    theirs: 'client-go after SIGTERM',
    label: "The leader's app exits cleanly",
  },
  {
    ours: 'Pod lost, to the next leader',
    theirs: 'client-go after SIGKILL',
    label: 'The whole pod is lost',
  },
] as const;

/** A follower that has waited for over a third of the lease must renew before it leads. */
const FOLLOWER_AGE_MS = 6000;

/** Ends the leader, and resolves to the time until its follower leads. */
type Trial = (signal: NodeJS.Signals) => Promise<number>;

function trialOf(leader: Child, follows: Promise<number>): Trial {
  return async (signal) => {
    const startedAt = performance.now();
    leader.signal(signal);
    return (await follows) - startedAt;
  };
}

async function follow(follower: Pod, election: string): Promise<{ leads: Promise<number> }> {
  const { granted } = await follower.client.ask(`/v1/elections/${election}/campaign`);
  return { leads: granted.then(({ at }) => at) };
}

async function appTrial(leader: Pod, follower: Pod, election: string): Promise<Trial> {
  const app = startProcess(process.execPath, [
    join(import.meta.dirname, 'leader-app.ts'),
    leader.api.url,
    election,
  ]);
  await app.until('led', () => app.lines.some((line) => line.includes('"granted"')));
  return trialOf(app, (await follow(follower, election)).leads);
}

async function podTrial(ns: Namespace, follower: Pod, election: string): Promise<Trial> {
  const leader = await startPod({ in: ns });
  await leader.client.call('PUT', `/v1/elections/${election}`);
  return trialOf(leader, (await follow(follower, election)).leads);
}

async function clientGoTrial(ns: Namespace, election: string, started: Child[]): Promise<Trial> {
  const leader = await startClientGo(ns.kubeconfig, ns.name, election);
  await eventually(async () => Boolean((await ns.get('leases', election))?.spec.holderIdentity));
  const follower = await startClientGo(ns.kubeconfig, ns.name, election);
  started.push(follower);
  return trialOf(leader, clientGoLeads(follower));
}

export async function failover(rig: Rig): Promise<void> {
  const { report, size } = rig;
  const ns = await rig.cluster.namespace();
  const [leader, follower] = await Promise.all([startPod({ in: ns }), startPod({ in: ns })]);
  const started: Child[] = [leader, follower];
  const rounds = [];
  for (let round = 0; round < size(15, 1); round++) {
    rounds.push({
      killed: await appTrial(leader, follower, `killed-${round}`),
      exits: await appTrial(leader, follower, `exits-${round}`),
      lost: await podTrial(ns, follower, `lost-${round}`),
      goKilled: await clientGoTrial(ns, `go-killed-${round}`, started),
      goExits: await clientGoTrial(ns, `go-exits-${round}`, started),
    });
  }
  progress('failover: ending the leaders');
  await sleep(size(FOLLOWER_AGE_MS, 0));

  const pending = { killed: [], exits: [], lost: [], goKilled: [], goExits: [] } as Record<
    keyof (typeof rounds)[number],
    Promise<number>[]
  >;
  for (const round of rounds) {
    for (const [kind, trial] of Object.entries(round)) {
      pending[kind as keyof typeof pending].push(
        trial(/exits/i.test(kind) ? 'SIGTERM' : 'SIGKILL'),
      );
      // At random, so that the deaths fall anywhere between two renewals.
      await sleep(200 + 400 * Math.random());
    }
  }
  const series = async (name: string, samples: Promise<number>[]): Promise<Series> => ({
    name,
    unit: 'ms',
    samples: await Promise.all(samples),
  });
  const [killed, exits, lost] = FAILOVERS;
  const goKilled = await series(killed.theirs, pending.goKilled);
  report.compare(await series(killed.ours, pending.killed), goKilled, { atMost: 1 / 1000 });
  report.compare(
    await series(exits.ours, pending.exits),
    await series(exits.theirs, pending.goExits),
    { atMost: 1 / 100 },
  );
  report.compare(await series(lost.ours, pending.lost), goKilled, { atMost: 0.85 });
  await stopAll(started);
}
