import { expect, test } from 'vitest';
import { Engine } from '../../src/engine/engine.ts';
import type { Binding, Identity, OutsideStore } from '../../src/engine/keys/outside-store.ts';
import { PIN_ANNOTATION } from '../../src/engine/keys/pin.ts';
import type { Address, CallOptions, Copy, Present } from '../../src/engine/store.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../../src/lock/document.ts';
import { type Tenure, violationsAmong } from '../support/tenures.ts';
import { Stage } from './stage.ts';
import { Host, MAX_RATE } from './world/host.ts';
import { Link } from './world/link.ts';
import { ADMIN, Server } from './world/server.ts';
import { Timeline } from './world/timeline.ts';

const SEEDS = Number(process.env.PINNING_SEEDS ?? 40);
const D = 4000;
const LOCK = { name: 'a' };
const MISHAPS = ['delayed request', 'delayed reply', 'lost reply', 'late landing'] as const;
const UNBOUND = { kind: 'failed', code: 'unavailable', detail: 'unbound' } as const;

/** What a server has of one lock, whose only key is "k". */
interface Contents {
  id?: string;
  pinNumber: bigint;
  pinRun?: string;
  counter: bigint;
  record?: Present;
}

/** The rules of the Redis scripts and the PostgreSQL functions, without the servers. */
class Machine {
  run: string;
  contents: Contents;

  constructor(run: string, contents: Contents = { pinNumber: 0n, counter: 0n }) {
    this.run = run;
    this.contents = { ...contents };
  }

  identify(newId: string): Identity {
    const { contents, run } = this;
    const id = (contents.id ??= newId);
    const active = contents.pinRun === run;
    return { kind: 'identity', id, run, pinNumber: contents.pinNumber, active };
  }

  activate({ id, run, pinNumber }: Binding, floor: bigint) {
    const { contents } = this;
    if (id !== contents.id || run !== this.run || pinNumber <= contents.pinNumber) return;
    const counter = (floor > contents.counter ? floor : contents.counter) + 1n;
    const record = contents.record && { ...contents.record, version: counter };
    Object.assign(contents, { pinNumber, pinRun: run, counter, record });
  }

  serves({ id, run, pinNumber }: Binding) {
    const { contents } = this;
    const inRun = run === this.run && run === contents.pinRun;
    return inRun && id === contents.id && pinNumber === contents.pinNumber;
  }

  read(): Copy {
    return this.contents.record ?? { kind: 'absent', version: this.contents.counter };
  }

  swap(base: Present | undefined, document: LockDocument) {
    const { contents } = this;
    if (contents.record?.version !== base?.version) {
      return { kind: 'conflict', current: this.read() } as const;
    }
    const version = ++contents.counter;
    const uid = base?.uid ?? String(version);
    return (contents.record = { kind: 'present', version, uid, deleting: false, document });
  }
}

/** All machines have one address, and `route` says which of them a call reaches. No watch works. */
function outsideStore(link: Link, route: () => Machine): OutsideStore {
  const { dice } = link.host.timeline;
  return {
    address: 'the address',
    identify: (_space, options) =>
      link.call('identify', LOCK, options, () => route().identify(dice.id())),
    activate: (binding, floor, options) =>
      link.call('activate', LOCK, options, () => {
        route().activate(binding, floor);
        return route().identify(dice.id());
      }),
    keys(binding, { onUnbound }) {
      async function call<T extends { kind: string }>(
        address: Address,
        options: CallOptions,
        work: (machine: Machine) => T,
      ) {
        const outcome = await link.call('use', address, options, () =>
          route().serves(binding) ? work(route()) : UNBOUND,
        );
        if (outcome === UNBOUND) onUnbound();
        return outcome;
      }
      return {
        read: (at, options) => call(at, options, (machine) => machine.read()),
        create: (at, options) =>
          call(at, options, (machine) => machine.swap(undefined, EMPTY_DOCUMENT)),
        write: (at, base, document, options) =>
          call(at, options, (machine) => machine.swap(base, document)),
        annotate: (at, base, { name, text }, options) =>
          call(at, options, (machine) => {
            const current = machine.read();
            if (current.kind !== 'present' || current.uid !== base.uid) {
              return { kind: 'conflict', current } as const;
            }
            const annotations = { ...current.document.annotations, [name]: text };
            return machine.swap(current, { ...current.document, annotations });
          }),
        watch: () => ({ close() {} }),
      };
    },
  };
}

/** Three pods contend while the store is emptied, restarted, split in two and unpinned. */
async function simulate(seed: number) {
  const timeline = new Timeline(seed);
  const { dice } = timeline;
  const leases = new Server('kubernetes');
  leases.declare(LOCK.name, { leaseDurationSeconds: D / 1000, keys: { store: 's' } });
  const tenures: Tenure[] = [];
  let calm = false;
  let working = true;

  const startPod = (machine: Machine) => {
    const host = new Host(timeline, dice.id(), dice.pick([1, MAX_RATE]));
    const links = [new Link(host, leases), new Link(host, leases)] as const;
    for (const link of links) {
      link.mishap = () => (!calm && dice.chance(0.05) ? dice.pick(MISHAPS) : undefined);
    }
    const pod = { host, links, machine, grantedAt: -Infinity };
    const keyStores = new Map([['s', outsideStore(links[1], () => pod.machine)]]);
    const { clock, name: identity } = host;
    const engine = new Engine({ store: links[0], keyStores, clock, random: dice, identity });
    const ask = () => {
      if (!working) return;
      const tenure = { token: '', from: 0, until: 0 };
      const waitSeconds = dice.pick([0, 2, 20]);
      const connection = engine.request(
        { locks: [{ ...LOCK, key: 'k' }], waitSeconds },
        {
          kind: 'stream',
          receivedAt: host.now(),
          listener(event) {
            if ('validForMs' in event) tenure.until = timeline.now + event.validForMs / host.rate;
            if (event.event === 'granted') {
              pod.grantedAt = timeline.now;
              tenures.push(Object.assign(tenure, { token: event.token, from: timeline.now }));
              host.after(dice.between(0, calm ? 100 : 2 * D), () => {
                tenure.until = Math.min(tenure.until, timeline.now);
                connection.close();
                host.after(dice.between(0, 500), ask);
              });
            } else if (event.event === 'refused') {
              host.after(dice.between(0, 1000), ask);
            }
          },
        },
      );
    };
    host.after(dice.between(0, 10), ask);
    return pod;
  };

  const first = new Machine(dice.id());
  const pods = [startPod(first), startPod(first), startPod(first)];
  const snapshots = [{ ...first.contents }];
  const unpin = () => {
    const lock = leases.read(LOCK) as Present;
    const { [PIN_ANNOTATION]: _pin, ...annotations } = lock.document.annotations;
    leases.write(LOCK, lock, { ...lock.document, annotations }, ADMIN);
  };
  type Fault = (pod: (typeof pods)[number]) => unknown;
  const selfHealing: Fault[] = [
    ({ machine }) => (machine.contents = new Machine('').contents),
    ({ machine }) => (machine.run = dice.id()),
    ({ host }) => (host.pausedUntil = timeline.now + dice.between(0, 3 * D)),
    ({ links }) => dice.pick(links).partition(dice.between(0, 3 * D)),
    ({ links }) => links[0].silenceWatches(dice.between(0, 3 * D)),
    (pod) => {
      pod.host.alive = false;
      pods[pods.indexOf(pod)] = startPod(pod.machine);
    },
  ];
  const splitting: Fault[] = [
    ({ machine }) => Object.assign(machine, new Machine(dice.id(), dice.pick(snapshots))),
    (pod) => (pod.machine = new Machine(dice.id(), dice.pick(snapshots))),
    (pod) => (pod.machine = dice.pick(pods).machine),
    unpin,
  ];
  const splits = seed % 2 === 0;
  for (let round = 0; round < 12; round++) {
    await timeline.run(dice.between(0, dice.pick([20, D, 3 * D])));
    snapshots.push({ ...dice.pick(pods).machine.contents });
    dice.pick(splits && dice.chance(0.5) ? splitting : selfHealing)(dice.pick(pods));
  }

  calm = true;
  for (const pod of pods) pod.machine = pods[0]!.machine;
  await timeline.run(3 * D);
  if (splits) unpin();
  const calmAt = timeline.now;
  const served = () => pods.every(({ grantedAt }) => grantedAt > calmAt);
  await timeline.run(20 * D, served);
  const problems = served() ? [] : ['a pod is still not served'];
  working = false;
  await timeline.run(20 * D);
  if (pods.some(({ host }) => host.timers > 0)) problems.push('a timer is left');
  if (timeline.violation) problems.push(timeline.violation.detail);
  return [...problems, ...violationsAmong(tenures)].map((problem) => `seed ${seed}: ${problem}`);
}

test(
  'whatever befalls an outside store, windows never overlap and tokens rise',
  { timeout: 90_000 + 200 * SEEDS },
  async () => {
    const problems: string[] = [];
    for (let seed = 1; seed <= SEEDS; seed++) problems.push(...(await simulate(seed)));
    expect(problems).toEqual([]);
  },
);

function stageWithStore(leaseDurationSeconds: number) {
  const stage = new Stage();
  const machine = new Machine('run');
  stage.server.declare(LOCK.name, { leaseDurationSeconds, keys: { store: 's' } });
  const sidecar = (name: string) => {
    const link = new Link(new Host(stage.timeline, name), stage.server);
    const keyStores = new Map([['s', outsideStore(link, () => machine)]]);
    return stage.sidecar(name, { keyStores });
  };
  return { stage, machine, p: sidecar('p'), q: sidecar('q') };
}

const TRY = { key: 'k', waitSeconds: 0 };

test("a dead holder's key is free within D and a second of the one try that finds it", async () => {
  const { stage, machine, p, q } = stageWithStore(15);
  await stage.settled(p.hold('a', TRY));
  p.crash();
  await stage.pass(60_000);
  const refused = q.hold('a', TRY);
  await stage.pass(15_900);
  expect(machine.contents.record?.document.spec.holderIdentity).toBe('');
  const granted = await stage.settled(q.hold('a', TRY));
  expect([refused.story, granted.story]).toEqual([['busy'], ['granted']]);
});

test('one try starts the pause after a restart, and a later one finds it over', async () => {
  const { stage, machine, p, q } = stageWithStore(15);
  (await stage.settled(p.hold('a', TRY))).connection.close();
  await stage.pass(60_000);
  machine.run = 'another';
  const refused = q.hold('a', TRY);
  await stage.pass(16_000);
  const granted = await stage.settled(p.hold('a', TRY));
  expect([refused.story, granted.story]).toEqual([['unavailable'], ['granted']]);
});

test('a request with no limit waits through the pause, and an observer follows the key', async () => {
  const { stage, machine, p, q } = stageWithStore(15);
  const old = await stage.settled(p.hold('a', { key: 'k' }));
  const seen: string[] = [];
  const observing = p.engine.observe({ ...LOCK, key: 'k' }, ({ holders }, stale) =>
    seen.push(stale ? 'stale' : (holders[0]?.identity ?? 'free')),
  );
  await stage.outcome(observing);
  machine.contents = new Machine('').contents;
  const next = q.hold('a', { key: 'k' });
  await stage.pass(14_000);
  expect([old.story, next.story]).toEqual([['granted', 'lost removed'], ['waiting']]);
  await stage.pass(20_000);
  expect(next.story).toEqual(['waiting', 'granted']);
  expect([seen[0], seen[1], seen.at(-1)]).toEqual(['p', 'stale', 'q']);
});
