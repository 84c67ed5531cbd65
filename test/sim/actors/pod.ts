import { addressId } from '../../../src/engine/ask.ts';
import { Engine } from '../../../src/engine/engine.ts';
import type { Reason } from '../../../src/protocol/wire.ts';
import type { Asking } from '../checks/windows.ts';
import type { Host } from '../world/host.ts';
import type { Link } from '../world/link.ts';
import type { World } from '../world/world.ts';
import { App } from './app.ts';

/** A sidecar, which is the production engine, and the apps beside it. */
export class Pod {
  readonly world: World;
  readonly identity: string;
  readonly host: Host;
  readonly links: readonly Link[];
  readonly engine: Engine;
  readonly apps: readonly App[];
  /** The reasons to yield that it has been given. */
  readonly causes = new Set<Reason>();
  readonly waiting = new Set<Asking>();

  constructor(world: World, identity: string) {
    const { dice, plan } = world;
    this.world = world;
    this.identity = identity;
    this.host = world.host(identity);
    const store = world.link(this.host, world.leases);
    const outside = world.link(this.host, world.outside);
    this.links = [store, outside];
    for (const link of this.links) {
      const newest = new Map<string, bigint>();
      link.onCopy = (address, copy, askedAt) => {
        // A copy that a newer one has overtaken is ignored, and so makes nobody a witness.
        if (copy.version < (newest.get(addressId(address)) ?? 0n)) return;
        newest.set(addressId(address), copy.version);
        for (const asking of this.waiting) {
          if (askedAt < asking.askedAt) continue;
          const { holders, garbage } = world.history.snapshots.get(copy) ?? { holders: [] };
          if (!garbage) for (const { token } of holders) asking.witnessed.add(token);
        }
      };
    }
    this.engine = new Engine({
      store,
      keyStores: new Map([[world.outside.name, outside]]),
      clock: this.host.clock,
      random: dice,
      identity,
      leaseDurationMs: dice.chance(0.85) ? plan.unitMs : plan.longestMs,
    });
    this.apps = Array.from(
      { length: dice.pick([1, 1, 1, 2, 3]) },
      (_, index) => new App(this, index),
    );
  }

  setHealthy(healthy: boolean): void {
    this.causes.add('unhealthy');
    this.engine.setHealthy(healthy);
  }

  /** As on SIGTERM. */
  async shutDown(graceMs: number): Promise<void> {
    this.causes.add('shutdown');
    const answered = this.world.answers.expect(this.host, `${this.host.name}'s drain`, graceMs);
    await this.engine.drain(graceMs);
    answered();
    this.engine.close();
    this.host.alive = false;
    this.world.timeline.count('outcome: drained');
  }
}
