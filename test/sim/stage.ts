import type { Ask } from '../../src/engine/requests/ask.ts';
import { Engine, type EngineOptions } from '../../src/engine/engine.ts';
import type { Caller, Connection, RequestEvent } from '../../src/engine/requests/request.ts';
import type { Address } from '../../src/engine/store.ts';
import type { Mode } from '../../src/protocol/wire.ts';
import { snapshot } from './checks/snapshot.ts';
import { Host } from './world/host.ts';
import { Link } from './world/link.ts';
import { PeerLink, PeerNetwork } from './world/peer-network.ts';
import { Server } from './world/server.ts';
import { Timeline } from './world/timeline.ts';

type Heard = RequestEvent & { at: number };

/** What an app has heard on one connection. */
export class Ear {
  readonly events: Heard[] = [];
  connection!: Connection;
  onEvent: ((event: RequestEvent) => void) | undefined;
  readonly #host: Host;

  constructor(host: Host) {
    this.#host = host;
  }

  /** Without `renewed`, and with the reason or the error's code. */
  get story(): string[] {
    return this.events.flatMap((heard) => {
      if (heard.event === 'refused') return heard.error.code;
      if (heard.event === 'renewed') return [];
      return 'reason' in heard ? `${heard.event} ${heard.reason}` : heard.event;
    });
  }

  get grant() {
    return this.events.find((heard) => heard.event === 'granted') as Extract<Heard, { id: string }>;
  }

  /** The true time at which its last window ends. */
  get until(): number {
    const ends = this.events.map((heard) =>
      'validForMs' in heard ? heard.at + heard.validForMs : 0,
    );
    return Math.max(...ends);
  }

  caller<K extends Caller['kind']>(kind: K) {
    const listener = (event: RequestEvent) => {
      this.events.push({ ...event, at: this.#host.timeline.now });
      this.onEvent?.(event);
    };
    return { kind, receivedAt: this.#host.now(), listener };
  }
}

type Terms = Partial<Ask> & { key?: string; mode?: Mode };

export type SidecarOptions = Partial<EngineOptions> & {
  rate?: number;
  node?: string;
  binds?: boolean;
};

export class Sidecar {
  readonly host: Host;
  readonly link: Link;
  readonly peers: PeerLink;
  readonly engine: Engine;

  constructor(stage: Stage, identity: string, { rate, node, binds, ...options }: SidecarOptions) {
    this.host = new Host(stage.timeline, identity, rate);
    this.peers = new PeerLink(stage.network, this.host, { address: identity, node }, binds);
    this.peers.receive = (message) => this.engine.receive(message);
    this.link = new Link(this.host, stage.server);
    const { clock } = this.host;
    const random = stage.timeline.dice;
    const { link: store, peers } = this;
    this.engine = new Engine({ store, peers, clock, random, identity, ...options });
  }

  hold(name = 'a', { key, mode, ...terms }: Terms = {}): Ear {
    const ear = new Ear(this.host);
    const ask = { locks: [{ name, key, mode }], ...terms };
    ear.connection = this.engine.request(ask, ear.caller('stream'));
    return ear;
  }

  campaign(name = 'a', terms: Terms = {}): Ear {
    const ear = new Ear(this.host);
    ear.connection = this.engine.elections.campaign(name, terms, ear.caller('stream'));
    return ear;
  }

  crash(): void {
    this.host.alive = false;
  }
}

/** The simulator's world with no chance faults in it, for tests that script their own. */
export class Stage {
  readonly timeline = new Timeline(1);
  readonly server = new Server('kubernetes');
  readonly network = new PeerNetwork(this.timeline);

  get now(): number {
    return this.timeline.now;
  }

  sidecar(identity: string, options: SidecarOptions = {}): Sidecar {
    return new Sidecar(this, identity, options);
  }

  async pass(ms: number, done?: () => unknown): Promise<void> {
    await this.timeline.run(ms, done && (() => Boolean(done())));
    if (this.timeline.violation) throw new Error(this.timeline.violation.detail);
  }

  /** Lets a request get its answer, or its place. */
  async settled<T>(value: T): Promise<T> {
    await this.pass(100);
    return value;
  }

  /** What `promise` comes to within `ms`: its value, its error, or "pending". */
  async outcome(promise: Promise<unknown>, ms = 100): Promise<unknown> {
    let outcome: unknown = 'pending';
    const note = (value: unknown) => (outcome = value);
    promise.then(note, note);
    await this.pass(ms, () => outcome !== 'pending');
    return outcome;
  }

  record(address: Address = { name: 'a' }) {
    return snapshot(this.server.read(address));
  }
}
