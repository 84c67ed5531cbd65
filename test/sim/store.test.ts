import { describe } from 'vitest';
import type { Present } from '../../src/engine/store.ts';
import { storeContract } from '../support/store-contract.ts';
import { Host } from './world/host.ts';
import { Link } from './world/link.ts';
import { ADMIN, Server } from './world/server.ts';
import { Timeline } from './world/timeline.ts';

/** The contract awaits real promises, so virtual time passes whenever something is due in it. */
class RunningTimeline extends Timeline {
  #running = Promise.resolve();

  override after(delayMs: number, action: () => void) {
    this.#running = this.#running.then(() => this.run(delayMs + 1));
    return super.after(delayMs, action);
  }
}

describe.each([
  ['Leases', () => new Server('kubernetes')],
  ['outside store', () => new Server('outside', 10n ** 20n, true)],
])('the simulated %s', (_title, makeServer) => {
  storeContract(() => {
    const timeline = new RunningTimeline(1);
    const server = makeServer();
    return {
      store: new Link(new Host(timeline, 'store'), server),
      peer: new Link(new Host(timeline, 'peer'), server),
      collect: (address) => server.remove(address, server.read(address) as Present, ADMIN),
    };
  });
});
