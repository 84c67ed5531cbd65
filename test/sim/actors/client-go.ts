import type { Present } from '../../../src/engine/store.ts';
import type { LeaseSpec } from '../../../src/lock/document.ts';
import type { Belief } from '../checks/windows.ts';
import type { Host } from '../world/host.ts';
import type { Link } from '../world/link.ts';
import type { World } from '../world/world.ts';

const ADDRESS = { name: 'a' };
const CALL = { timeoutMs: 3000 };

/**
 * Behaves as client-go's elector: it polls, knows only `spec`, compares times in whole seconds,
 * and takes a Lease that is empty or has not changed for its `leaseDurationSeconds`.
 */
export class ClientGo {
  readonly host: Host;
  readonly links: readonly [Link];
  readonly #world: World;
  #observed = '';
  #observedAt = 0;
  #belief: Belief | undefined;

  constructor(world: World) {
    this.#world = world;
    this.host = world.host('go');
    this.links = [world.link(this.host, world.leases, 'client-go')];
    this.#schedule();
  }

  #schedule(): void {
    const { dice, plan } = this.#world;
    this.host.after((dice.between(1, 2) * plan.unitMs) / 7.5, () => void this.#attempt());
  }

  async #attempt(): Promise<void> {
    const { dice, calm, windows } = this.#world;
    const copy = await this.links[0].read(ADDRESS, CALL);
    if (copy.kind === 'absent' && !calm) await this.links[0].create(ADDRESS, CALL);
    if (copy.kind === 'present') {
      const { spec } = copy.document;
      const mine = spec.holderIdentity === this.host.name;
      if (mine && (calm || dice.chance(0.15))) {
        if (this.#belief) windows.giveUp(this.#belief, true);
        this.#belief = undefined;
        await this.#write(copy, { holderIdentity: '', leaseDurationSeconds: 1 });
      } else if ((this.#isFree(spec) || mine) && !calm) {
        await this.#lead(copy, mine);
      }
    }
    if (!calm) this.#schedule();
  }

  #isFree(spec: LeaseSpec): boolean {
    const seen = JSON.stringify(spec).replaceAll(/\.\d{6}Z/g, 'Z');
    if (seen !== this.#observed) [this.#observed, this.#observedAt] = [seen, this.host.now()];
    const expiresAt = this.#observedAt + 1000 * (spec.leaseDurationSeconds ?? 0);
    return !spec.holderIdentity || expiresAt <= this.host.now();
  }

  async #lead(copy: Present, renews: boolean): Promise<void> {
    const { host } = this;
    const { plan, timeline, windows } = this.#world;
    const { spec } = copy.document;
    const sentAt = host.now();
    const time = new Date(host.clock.wallMs()).toISOString().replace('Z', '000Z');
    const written = await this.#write(copy, {
      holderIdentity: host.name,
      leaseDurationSeconds: plan.unitMs / 1000,
      renewTime: time,
      ...(!renews && { acquireTime: time, leaseTransitions: (spec.leaseTransitions ?? 0) + 1 }),
    });
    if (!written) return;
    if (!renews)
      timeline.count(`outcome: client-go took a ${spec.holderIdentity ? 'held' : 'free'} Lease`);
    const facts = { label: host.name, host, targets: [ADDRESS], askedAt: timeline.now };
    const rest = { priority: 0, plain: false, recordedAt: Infinity, witnessed: new Set<string>() };
    this.#belief ??= windows.begin({ ...facts, ...rest }, undefined);
    // Its renewDeadline, read generously: the real one doesn't even promise to stop by then.
    windows.extend(this.#belief, host.trueTime(sentAt + (2 * plan.unitMs) / 3));
  }

  async #write(copy: Present, changes: LeaseSpec): Promise<boolean> {
    const document = { ...copy.document, spec: { ...copy.document.spec, ...changes } };
    return (await this.links[0].write(ADDRESS, copy, document, CALL)).kind === 'present';
  }
}
