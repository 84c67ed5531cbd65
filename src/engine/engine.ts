import { DEFAULT_POLICY } from '../lock/policy.ts';
import type { PodRef } from '../lock/record.ts';
import { POLL_WINDOW_MS } from '../protocol/limits.ts';
import { LEASE_STORE } from '../protocol/names.ts';
import type { LockInfo } from '../protocol/wire.ts';
import type { Ask } from './ask.ts';
import type { Clock, Random } from './clock.ts';
import type { Context, EngineEvent } from './context.ts';
import { Elections } from './elections.ts';
import type { Hold } from './hold.ts';
import { Observation, type StateListener, stateOf } from './observation.ts';
import { Owners } from './owners.ts';
import type { Caller, Connection } from './request.ts';
import { Requests } from './requests.ts';
import { shuttingDown } from './session.ts';
import { Sessions, type Stores } from './sessions.ts';
import type { Address, Store } from './store.ts';

/** How often a drain looks whether it is done. */
const DRAIN_POLL_MS = 5;

/** How long a drain waits to take its entries out, a polled window included. Then rule 2 does it. */
const FAREWELL_MS = POLL_WINDOW_MS + 1500;

export interface EngineOptions {
  /** Keeps the locks, and the keys of those whose `keys.store` is `kubernetes`. */
  readonly store: Store;
  /** Outside stores for keys, by name. */
  readonly keyStores?: Stores['keys'] | undefined;
  readonly clock: Clock;
  readonly random: Random;
  readonly identity: string;
  readonly pod?: PodRef | undefined;
  /** For locks that nobody declared. */
  readonly leaseDurationMs?: number | undefined;
  /** Lets undeclared locks have keys. Safe only in a store from which nothing is ever deleted. */
  readonly undeclaredKeys?: boolean | undefined;
  readonly requireDeclared?: boolean | undefined;
  readonly onEvent?: ((event: EngineEvent) => void) | undefined;
}

/** One participant in any number of locks. Expected refusals are thrown or told as `LockError`s. */
export class Engine {
  readonly clock: Clock;
  readonly identity: string;
  readonly elections: Elections;
  readonly #sessions: Sessions;
  readonly #requests: Requests;
  readonly #observations = new Set<Observation>();

  constructor(options: EngineOptions) {
    const { store, clock, random, identity, leaseDurationMs } = options;
    const context: Context = {
      clock,
      random,
      identity,
      incarnation: random.id(),
      pod: options.pod,
      defaultPolicy: {
        ...DEFAULT_POLICY,
        ...(leaseDurationMs !== undefined && { leaseDurationSeconds: leaseDurationMs / 1000 }),
        ...(options.undeclaredKeys && { keys: { store: LEASE_STORE } }),
      },
      emit: options.onEvent ?? ((): void => undefined),
    };
    const keys = new Map([...(options.keyStores ?? []), [LEASE_STORE, store]]);
    this.clock = clock;
    this.identity = identity;
    this.#sessions = new Sessions(
      context,
      { locks: store, keys },
      options.requireDeclared ?? false,
    );
    const surroundings = { context, sessions: this.#sessions, owners: new Owners() };
    this.#requests = new Requests(surroundings);
    this.elections = new Elections(surroundings, this.#requests);
  }

  /** Asks for one lock, or for a set. */
  request(ask: Ask, caller: Caller): Connection {
    const until = caller.receivedAt + 1000 * (ask.waitSeconds ?? Infinity);
    return this.#requests.open(ask).connect(caller, { until, stoic: false });
  }

  holds(): Hold[] {
    return this.#requests.holds();
  }

  /** Throws `lost` unless the hold stands at this moment. */
  hold(id: string): Hold {
    return this.#requests.hold(id);
  }

  release(id: string): Promise<void> {
    return this.#requests.release(id);
  }

  /** The lock's state, from a consistent read. */
  async state(address: Address): Promise<LockInfo> {
    return stateOf(await this.#sessions.confirmed(address));
  }

  /** Tells `listener` the lock's state now and on each change. Resolves to how to stop. */
  async observe(address: Address, listener: StateListener): Promise<() => void> {
    const observation = new Observation(this.clock, this.#sessions, address, listener);
    await observation.start();
    this.#observations.add(observation);
    return () => {
      this.#observations.delete(observation);
      observation.stop();
    };
  }

  /** While the app is unhealthy, its holds yield and it doesn't campaign. */
  setHealthy(healthy: boolean): void {
    if (this.#requests.healthy === healthy) return;
    this.#requests.healthy = healthy;
    if (!healthy) for (const hold of this.holds()) hold.askToYield('unhealthy');
    this.elections.review();
  }

  /**
   * Ends all waits, takes no new ones, and asks the holds to yield within `graceMs`, renewing them
   * meanwhile. Resolves once none is left and their entries are out, or can't be taken out.
   */
  async drain(graceMs: number): Promise<void> {
    this.#requests.draining = true;
    for (const request of this.#requests.all) request.fail(shuttingDown());
    for (const hold of this.holds()) hold.askToYield('shutdown', graceMs);
    this.elections.review();
    for (const session of this.#sessions.all()) session.hurry();
    const pause = (): Promise<void> =>
      new Promise((resolve) => this.clock.after(DRAIN_POLL_MS, resolve));
    while (this.holds().length > 0) await pause();
    const giveUpAt = this.clock.now() + FAREWELL_MS;
    do await pause();
    while (this.clock.now() < giveUpAt && this.#sessions.all().some((session) => session.engaged));
  }

  /** Stops at once, as a crash would: whatever it holds goes by rule 2. */
  close(): void {
    this.#requests.draining = true;
    for (const request of this.#requests.all) request.fail(shuttingDown());
    for (const hold of this.holds()) hold.lose('shutdown');
    this.elections.review();
    for (const observation of this.#observations) observation.stop();
    this.#sessions.close();
  }
}
