import type { MemberEvent } from '../../../src/engine/requests/groups.ts';
import type { Connection } from '../../../src/engine/requests/request.ts';
import type { GroupWindow } from '../../../src/protocol/groups.ts';
import type { Reason } from '../../../src/protocol/wire.ts';
import type { ShardBelief } from '../checks/shards.ts';
import type { Asking, Belief } from '../checks/windows.ts';
import type { App } from './app.ts';

const GROUP = { name: 'a', mode: 'shared' } as const;

/** An undisturbed sidecar acts on news within this time. */
const PROMPT_MS = 700;

/** One membership, from `joined` to its end. */
interface Term {
  readonly id: string;
  readonly count: number;
  readonly since: number;
  readonly belief: Belief;
  /** By id: the shards that the next window covers. */
  readonly standing: Map<string, ShardBelief>;
  readonly all: ShardBelief[];
}

/**
 * An app that joins the group for a while. Once the faults have stopped, it stays until the shards
 * are spread evenly.
 */
export class Member {
  readonly #app: App;
  readonly #asking: Asking;
  readonly #then: (settled: boolean) => void;
  /** It never gives a shard back. */
  readonly #stubborn: boolean;
  #connection: Connection | undefined;
  #term: Term | undefined;
  #leaving = false;
  #settled = false;
  #over = false;

  constructor(app: App, then: (settled: boolean) => void) {
    this.#app = app;
    this.#then = then;
    // With an owner, it is exempt from the order of the queue, which members pass.
    this.#asking = app.asking([GROUP], { plain: false, owner: `member-${app.name}` });
    this.#stubborn = app.pod.world.dice.chance(0.2);
  }

  start(): void {
    const { engine, host, world } = this.#app.pod;
    const { dice, plan } = world;
    const receivedAt = host.now();
    const listener = (event: MemberEvent, last: boolean) => {
      this.#hear(event, receivedAt);
      if (last) this.#finish();
    };
    const joiner = { value: this.#asking.label, receivedAt, listener };
    this.#app.attempt(
      () => (this.#connection = engine.groups.join(GROUP.name, joiner)),
      (error) => listener({ event: 'refused', error, timedOut: false }, true),
    );
    this.#tick();
    host.after(dice.between(0.1, 4) * plan.unitMs, () => {
      if (!world.calm) this.#leave(dice.pick(['release', 'close', 'close', 'cut'] as const));
    });
  }

  #tick(): void {
    const { host, world } = this.#app.pod;
    const { dice, plan, history, timeline } = world;
    if (this.#over) return;
    const term = this.#term;
    const [id] = term ? [dice.pick([...term.standing.keys()])] : [];
    if (term) this.#checkOthersLive(term);
    if (term && world.calm && history.shards.isSettled(history.of(GROUP)[0]!.now)) {
      timeline.count('outcome: a group settled');
      world.windows.lastGrantAt = timeline.now;
      this.#leave('release', true);
    } else if (id && !world.calm && dice.chance(0.3)) {
      if (dice.chance(0.5)) this.#giveBack(id);
      else this.#look(id);
    }
    host.after(plan.unitMs / 4, () => this.#tick());
  }

  /** Rule 6: an undisturbed member removes a silent one, though nobody waits. */
  #checkOthersLive({ since }: Term): void {
    const { host, world } = this.#app.pod;
    const { now, beatAt } = world.history.of(GROUP)[0]!;
    if (host.troubled || world.history.torn.size > 0) return;
    for (const { id, value, token, durationMs, graceMs, member } of now.holders) {
      if (!member) continue;
      const promotedAt = world.history.grant(GROUP, token)!.at;
      const dueAt = Math.max(since, beatAt.get(id)!, promotedAt) + Math.max(durationMs, graceMs);
      if (world.timeline.now > dueAt + PROMPT_MS) {
        world.timeline.fail('dead member', `${value} is silent, and still listed`);
      }
    }
  }

  #hear(event: MemberEvent, sentAt: number): void {
    const { timeline, answers } = this.#app.pod.world;
    const { label } = this.#asking;
    const term = this.#term;
    if (timeline.violation) return;
    timeline.trace?.(label, event.event === 'refused' ? event.error.message : brief(event));
    if (this.#over) {
      timeline.fail('honesty', `${label} heard ${event.event} after its last event`);
    } else if (event.event === 'refused') {
      answers.refused(this.#asking, event.error);
    } else if (!term) {
      if (event.event === 'joined') this.#begin(event, sentAt);
      else if (event.event !== 'waiting' && !this.#leaving) {
        timeline.fail('honesty', `${label} is no member, and heard ${event.event}`);
      }
    } else if (event.event === 'joined' || event.event === 'waiting') {
      timeline.fail('honesty', `${label} is a member, and heard ${event.event}`);
    } else if (event.event === 'granted' || event.event === 'renewed') {
      if (event.event === 'granted') this.#take(term, event);
      this.#believe(term, event, sentAt);
    } else if (event.id !== undefined) {
      this.#hearOfShard(term, event.id, event);
    } else {
      this.#hearOfMembership(term, event);
    }
  }

  #begin(event: Extract<MemberEvent, { event: 'joined' }>, sentAt: number): void {
    const { engine, host, world } = this.#app.pod;
    const belief = world.windows.begin(this.#asking, [engine.hold(event.id).token]);
    // The lock delay is for shards, and not for the membership itself.
    belief.released = true;
    const { id, shards: count } = event;
    const standing = new Map<string, ShardBelief>();
    this.#term = { id, count, since: world.timeline.now, belief, standing, all: [] };
    world.history.shards.members.set(this.#asking.label, { host, standing });
    world.timeline.count(`outcome: joined a group with${count ? '' : 'out'} shards`);
    this.#believe(this.#term, event, sentAt);
  }

  #take(term: Term, { id, shard, token }: Extract<MemberEvent, { event: 'granted' }>): void {
    const belief = this.#app.pod.world.history.shards.begin(
      this.#asking.label,
      shard,
      token,
      term.count,
    );
    term.standing.set(id, belief);
    term.all.push(belief);
  }

  #endOf({ validForMs, validUntilMs }: GroupWindow, sentAt: number): number {
    const { host } = this.#app.pod;
    return host.trueTime(Math.max(sentAt + validUntilMs, host.now() + validForMs));
  }

  #believe(term: Term, window: GroupWindow, sentAt: number): void {
    const { windows, history, timeline } = this.#app.pod.world;
    const until = this.#endOf(window, sentAt);
    if (timeline.violation) return;
    for (const belief of term.standing.values()) history.shards.extend(belief, until);
    windows.extend(term.belief, until);
  }

  #hearOfShard(term: Term, id: string, event: Ending): void {
    const { host, world, seen } = this.#app.pod;
    const { timeline, history } = world;
    const { label } = this.#asking;
    const belief = term.standing.get(id);
    if (!belief) return timeline.fail('honesty', `${label} heard of a shard that it lacks`);
    if (event.event === 'yield') {
      belief.yielding = true;
      const staying = [...term.standing.values()].filter(({ yielding }) => !yielding).length;
      history.shards.askedBack(label, staying, term.count, seen!);
      host.after(event.graceMs + PROMPT_MS, () => {
        const stands = this.#term === term && term.standing.has(id) && !this.#over;
        if (stands && !host.troubled) timeline.fail('shard yield', `${label} outlasts its grace`);
      });
      this.#obey(id);
      return;
    }
    term.standing.delete(id);
    const hasCause =
      event.event === 'lost'
        ? event.reason === 'rebalanced' && belief.yielding
        : belief.gaveUpAt < Infinity;
    if (!hasCause) timeline.fail('honesty', `${label} heard ${brief(event)} without cause`);
    timeline.count(`outcome: a shard was ${event.event}`);
  }

  #hearOfMembership(term: Term, event: Ending): void {
    const { timeline, windows, history } = this.#app.pod.world;
    if (event.event !== 'released') this.#judge(term, event.reason);
    if (event.event === 'yield') {
      for (const id of [...term.standing.keys()]) this.#obey(id);
      return;
    }
    if (event.event === 'released') {
      if (!this.#leaving && term.standing.size > 0) {
        timeline.fail('honesty', `${this.#asking.label} was released, and has shards`);
      }
      windows.giveUp(term.belief, true);
    }
    history.shards.members.delete(this.#asking.label);
    this.#term = undefined;
  }

  #judge({ belief, count, since }: Term, reason: Reason): void {
    const { world, causes } = this.#app.pod;
    const policies = world.history.policies(GROUP, Math.min(since, belief.stakes[0]!.grant!.at));
    const wasRecounted = policies.some(({ shards = 0 }) => shards !== count);
    if (reason === 'rebalanced') world.timeline.count('outcome: a group was recounted');
    const own = new Set<Reason>(wasRecounted ? [...causes, 'rebalanced'] : causes);
    world.answers.ended(belief, reason, own);
  }

  /** Now and then from inside the listener, as a program that embeds the engine may. */
  #obey(id: string): void {
    const { host, world } = this.#app.pod;
    if (this.#stubborn) return;
    if (world.dice.chance(0.2)) this.#giveBack(id);
    else host.after(world.dice.between(0, 300), () => this.#giveBack(id));
  }

  #giveBack(id: string): void {
    const { engine, world } = this.#app.pod;
    const belief = this.#term?.standing.get(id);
    if (!belief || this.#over) return;
    world.timeline.trace?.(this.#asking.label, `gives back ${belief.shard}`);
    world.actedAt = world.timeline.now;
    belief.gaveUpAt = Math.min(belief.gaveUpAt, world.timeline.now);
    belief.released = true;
    engine.release(id).catch(() => undefined);
  }

  /** `GET /v1/holds/{id}` for a shard. */
  #look(id: string): void {
    const { engine, host, world } = this.#app.pod;
    const belief = this.#term!.standing.get(id)!;
    this.#app.attempt(
      () =>
        world.history.shards.extend(
          belief,
          this.#endOf(engine.groups.shard(id, host.now())!, host.now()),
        ),
      () => undefined,
    );
  }

  #leave(how: 'release' | 'close' | 'cut', settled = false): void {
    const { engine, world, causes } = this.#app.pod;
    const { timeline, windows } = world;
    const term = this.#term;
    if (this.#over) return;
    timeline.trace?.(this.#asking.label, `leaves: ${how}`);
    world.actedAt = timeline.now;
    this.#leaving = true;
    if (how === 'cut') {
      // The app doesn't notice, and relies on its windows.
      timeline.count('fault: stream cut');
      causes.add('stream-cut');
      this.#connection?.cut();
    } else if (term) {
      windows.giveUp(term.belief, true);
      for (const belief of term.all) belief.gaveUpAt = Math.min(belief.gaveUpAt, timeline.now);
      for (const belief of term.standing.values()) belief.released ||= how === 'release';
      this.#settled = settled;
      if (how === 'release') engine.release(term.id).catch(() => undefined);
    }
    this.#finish();
  }

  #finish(): void {
    if (this.#over) return;
    this.#over = true;
    this.#app.pod.world.history.shards.members.delete(this.#asking.label);
    this.#connection?.close();
    this.#then(this.#settled);
  }
}

type Ending = Extract<MemberEvent, { event: 'yield' | 'lost' | 'released' }>;

function brief(event: Exclude<MemberEvent, { event: 'refused' }>): string {
  return JSON.stringify({ ...event, id: undefined, holders: undefined, validUntilMs: undefined });
}
