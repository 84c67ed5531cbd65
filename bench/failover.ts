import { join } from 'node:path';
import {
  type Child,
  type Namespace,
  sleep,
  startOperator,
  startProcess,
} from '../test/support/index.ts';
import { clientGoLeads, startClientGoPair } from './client-go.ts';
import { type Series, progress } from './report.ts';
import { type Pod, type Rig, startPod, stopAll } from './rig.ts';
import { times } from './samples.ts';
import { TOLERANCE_SECONDS, witnessed } from './witnesses.ts';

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

interface Kind extends Series {
  readonly samples: number[];
  readonly signal: NodeJS.Signals;
  readonly prepare: (election: string) => Promise<Trial>;
}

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
    join(import.meta.dirname, 'leader-app.js'),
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

async function clientGoTrial(ns: Namespace, election: string): Promise<Trial> {
  const { leader, follower } = await startClientGoPair(ns, election);
  // Once it leads it would start scheduling, on the cores that the next trial needs.
  return trialOf(
    leader,
    clientGoLeads(follower).finally(() => follower.signal('SIGKILL')),
  );
}

/** Locks that tolerate outages must be declared, so they get an operator and pods of their own. */
async function startWitnessed({ cluster }: Rig): Promise<{
  prepare: Kind['prepare'];
  /** Resolves once each trial that was prepared has its witness. */
  ready: () => Promise<void>;
  started: Child[];
}> {
  const ns = await cluster.namespace();
  const operator = await startOperator({ in: ns });
  const [leader, follower] = await Promise.all([startPod({ in: ns }), startPod({ in: ns })]);
  const prepared: string[] = [];
  return {
    async prepare(election) {
      await ns.declareLock(election, { outageToleranceSeconds: TOLERANCE_SECONDS });
      prepared.push(election);
      return appTrial(leader, follower, election);
    },
    async ready() {
      for (const election of prepared.splice(0)) await witnessed(leader, election, 1);
    },
    started: [operator, leader, follower],
  };
}

export async function failover(rig: Rig): Promise<void> {
  const { report, size } = rig;
  const ns = await rig.cluster.namespace();
  const [leader, follower] = await Promise.all([startPod({ in: ns }), startPod({ in: ns })]);
  const kind = (
    name: string,
    signal: NodeJS.Signals,
    prepare: (election: string) => Promise<Trial>,
  ): Kind => ({ name, unit: 'ms', samples: [], signal, prepare });
  const app = (election: string): Promise<Trial> => appTrial(leader, follower, election);
  const clientGo = (election: string): Promise<Trial> => clientGoTrial(ns, election);
  const killed = kind(FAILOVERS[0].ours, 'SIGKILL', app);
  const exits = kind(FAILOVERS[1].ours, 'SIGTERM', app);
  const lost = kind(FAILOVERS[2].ours, 'SIGKILL', (election) => podTrial(ns, follower, election));
  const goKilled = kind(FAILOVERS[0].theirs, 'SIGKILL', clientGo);
  const goExits = kind(FAILOVERS[1].theirs, 'SIGTERM', clientGo);
  const tolerant = await startWitnessed(rig);
  const witnessedKilled = kind(`${FAILOVERS[0].ours}, with witnesses`, 'SIGKILL', tolerant.prepare);

  // client-go's time after SIGTERM is spread over 0 to 4 s, so its median needs many samples.
  const batches = size(7, 1);
  for (let batch = 1; batch <= batches; batch++) {
    progress(`failover: batch ${batch} of ${batches}`);
    const round = [killed, exits, lost, goKilled, goExits, witnessedKilled];
    const kinds = times(size(9, 1), () => round).flat();
    const trials: (() => Promise<unknown>)[] = [];
    for (const [index, { prepare, signal, samples }] of kinds.entries()) {
      const trial = await prepare(`trial-${batch}-${index}`);
      trials.push(async () => samples.push(await trial(signal)));
    }
    await sleep(size(FOLLOWER_AGE_MS, 0));
    await tolerant.ready();
    const running = [];
    for (const trial of trials) {
      running.push(trial());
      // At random, so that the deaths fall anywhere between two renewals.
      await sleep(200 + 400 * Math.random());
    }
    await Promise.all(running);
  }
  report.compare(killed, goKilled, { atMost: 1 / 1000 });
  report.compare(exits, goExits, { atMost: 1 / 100 });
  report.compare(lost, goKilled, { atMost: 0.85 });
  report.compare(witnessedKilled, goKilled, { atMost: 1 / 1500 });
  await stopAll([leader, follower, ...tolerant.started]);
}
