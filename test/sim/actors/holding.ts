import type { RequestEvent } from '../../../src/engine/requests/request.ts';
import type { HoldInfo, Reason } from '../../../src/protocol/wire.ts';
import type { Asking, Belief } from '../checks/windows.ts';
import type { Pod } from './pod.ts';

/** An app's side of one hold: it believes every window, and has each answer checked. */
export class Holding {
  readonly id: string;
  readonly token: string;
  readonly belief: Belief;
  /** It was told `lost` or `released`. */
  over = false;
  readonly #pod: Pod;
  readonly #grantedAt: number;
  readonly #ttlMs: number;
  readonly #causes = new Set<Reason>();
  #ttlEndsAt: number;
  #graceEndsAt = Infinity;

  constructor(pod: Pod, asking: Asking, info: HoldInfo, ttlSeconds = Infinity) {
    const { timeline, windows, answers } = pod.world;
    this.#pod = pod;
    this.id = info.id;
    this.token = info.token;
    this.#grantedAt = timeline.now;
    this.#ttlMs = (1000 * ttlSeconds) / pod.host.rate;
    this.#ttlEndsAt = timeline.now + this.#ttlMs;
    const tokens = (info.locks ?? [info]).map(({ token }) => token);
    if (tokens.length !== asking.targets.length) timeline.fail('sets', 'a member is missing');
    this.belief = windows.begin(asking, tokens);
    if (timeline.violation) return;
    answers.dataIsCurrent(this.belief, info.data);
    timeline.count(`outcome: granted${info.locks ? ' a set' : info.key ? ' a key' : ''}`);
  }

  /** `sentAt` is when the app sent the request, by its own clock. */
  believe(info: HoldInfo, sentAt: number): void {
    const { host, world } = this.#pod;
    const { timeline } = world;
    const { label } = this.belief.asking;
    if (timeline.violation) return;
    const until = host.trueTime(Math.max(sentAt + info.validUntilMs, host.now() + info.validForMs));
    timeline.trace?.(label, `holds #${info.token} until ${(until / 1000).toFixed(3)}`);
    if (this.over) timeline.fail('honesty', `${label} came back after it was lost`);
    if (info.id !== this.id || info.token !== this.token) {
      timeline.fail('honesty', `${label} is now another hold`);
    }
    if (until > this.#ttlEndsAt + 1) timeline.fail('ttl', `${label} outlasts its ttl`);
    if (until > this.#graceEndsAt + 1) timeline.fail('yield', `${label} outlasts its grace`);
    world.answers.yieldIsKnown(this.belief, info, this.#grantedAt);
    world.windows.extend(this.belief, until);
  }

  hear(event: RequestEvent, sentAt: number): void {
    const { host, world } = this.#pod;
    if (event.event === 'granted' || event.event === 'renewed') {
      this.believe(event, sentAt);
    } else if (event.event === 'yield') {
      const endsAt = world.timeline.now + event.graceMs / host.rate;
      this.#graceEndsAt = Math.min(this.#graceEndsAt, endsAt);
      this.#judge('yield', event.reason);
    } else if (event.event === 'lost') {
      this.lost(event.reason);
    } else if (event.event === 'released' && this.belief.gaveUpAt < Infinity) {
      this.over = true;
    } else {
      world.timeline.fail('honesty', `${this.belief.asking.label} holds, and heard ${event.event}`);
    }
  }

  lost(reason: Reason): void {
    this.over = true;
    this.#judge('lost', reason);
  }

  /** Call before the sidecar hears of it. */
  restartTtl(): void {
    if (this.#pod.world.timeline.now >= this.#ttlEndsAt) this.#causes.add('ttl');
    else this.#ttlEndsAt = this.#pod.world.timeline.now + this.#ttlMs;
  }

  giveUp(how: 'release' | 'close'): void {
    this.#pod.world.windows.giveUp(this.belief, how === 'release');
  }

  #judge(event: string, reason: Reason): void {
    const { world, causes } = this.#pod;
    if (world.timeline.violation) return;
    world.timeline.trace?.(this.belief.asking.label, `${event}: ${reason}`);
    world.timeline.count(`outcome: ${event} ${reason}`);
    if (world.timeline.now >= this.#ttlEndsAt - 0.001) this.#causes.add('ttl');
    world.answers.ended(this.belief, reason, new Set([...causes, ...this.#causes]));
  }
}
