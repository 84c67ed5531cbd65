import type { Clock, Random } from '../engine/clock.ts';
import type { KubeClient } from '../kube/client.ts';
import { type KubeFailure, REASON, isTransient } from '../kube/failure.ts';
import type { KubeObject } from '../kube/resources.ts';
import { describeHolders } from '../lock/describe.ts';
import type { Logger } from '../telemetry/logger.ts';
import { Api } from './api.ts';
import type { Cache } from './cache.ts';
import { finalizeLease, retireLease } from './deletion.ts';
import { labelHolders } from './holder-labels.ts';
import { type LeaseView, parentOf } from './lease-view.ts';
import { Pass } from './pass.ts';
import { QUEUE_LIMITS } from './queue.ts';
import {
  CLEANUP_ANNOTATION,
  type Key,
  hasFinalizer,
  isDeleting,
  withMetadata,
  withoutFinalizer,
} from './resource.ts';
import { sweepLease } from './upkeep.ts';
import { type Context, World } from './world.ts';

const ROUND_MS = 200;

/** Long enough for a running operator's last writes to land, and to be undone. */
const QUIET_MS = 1000;

export interface CleanupOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Logger;
  /** Empty for the whole cluster. */
  readonly namespaces: readonly string[];
  readonly timeoutMs: number;
  /** A line of progress. It may hold text that users wrote. */
  readonly tell: (line: string) => void;
}

export type CleanupOutcome =
  | { readonly kind: 'clean'; readonly locks: number }
  | { readonly kind: 'timeout'; readonly obstacles: readonly string[] }
  | { readonly kind: 'failed'; readonly detail: string };

function heldBy({ record, unreadable }: LeaseView): string {
  if (!record) return `can't be read: ${unreadable}`;
  return `is held by ${describeHolders(record)
    .map((holder) => holder.identity)
    .join(', ')}`;
}

/** Takes away all that would need the operator later. It deletes no lock, and asks nobody to yield. */
export class Cleanup {
  readonly #options: CleanupOptions;
  readonly #context: Context;
  readonly #mark: string;
  readonly #seenFree = new Set<Key>();
  readonly #cleaned = new Set<Key>();
  readonly #told = new Set<Key>();
  #failure: KubeFailure | undefined;

  constructor(options: CleanupOptions) {
    const { client, clock, random, log, namespaces } = options;
    const ignore = (): void => undefined;
    const listener = { onChange: ignore, onState: ignore, onExpiry: ignore };
    const world = new World({ namespaces, holderLabels: true, roles: true }, clock, listener);
    this.#options = options;
    this.#context = { world, api: new Api(client, () => Infinity), clock, random, log };
    this.#mark = new Date(clock.wallMs()).toISOString();
  }

  async run(): Promise<CleanupOutcome> {
    const { client, clock, timeoutMs } = this.#options;
    const stop = new AbortController();
    this.#context.world.start(client, stop.signal);
    try {
      const failure = await this.#load();
      if (failure) return { kind: 'failed', detail: failure.message };
      const deadline = clock.now() + timeoutMs;
      let busyAt = clock.now();
      for (;;) {
        const obstacles = await this.#round();
        if (this.#failure && !isTransient(this.#failure))
          return { kind: 'failed', detail: this.#failure.message };
        if (obstacles.length === 0) {
          obstacles.push(...[...this.#guarded()].map((lock) => `${lock} has its finalizer back`));
        }
        if (obstacles.length > 0) {
          if (clock.now() >= deadline) return { kind: 'timeout', obstacles };
          busyAt = clock.now();
        }
        if (clock.now() - busyAt >= QUIET_MS) return { kind: 'clean', locks: this.#cleaned.size };
        await this.#pause();
      }
    } finally {
      stop.abort();
    }
  }

  #pause(): Promise<void> {
    return new Promise((resolve) => this.#options.clock.after(ROUND_MS, resolve));
  }

  /** Waits for every list. Resolves to a failure if one that is needed can't be had. */
  async #load(): Promise<KubeFailure | undefined> {
    const { world } = this.#context;
    const { namespaces, tell } = this.#options;
    for (const cache of world.caches) {
      for (const namespace of namespaces.length > 0 ? namespaces : ['']) {
        while (cache.state(namespace) === 'loading') await this.#pause();
        const state = cache.state(namespace);
        if (typeof state === 'string') continue;
        // The CRD may have gone already, and an operator with a feature off has no rights for it.
        if (cache === world.locks && state.status === 404) continue;
        const optional = cache !== world.locks && cache !== world.leases;
        if (!optional || state.reason !== REASON.missingRule) return state;
        tell(`Skipping ${cache.resource.plural}: ${state.message}`);
      }
    }
    return undefined;
  }

  /** The locks that still have a finalizer or a holder label somewhere. */
  #guarded(): Set<Key> {
    const { world } = this.#context;
    const guarded = (key: Key): boolean => {
      const roles = [world.roles, world.bindings].flatMap((cache) => cache?.related(key) ?? []);
      const objects = [world.locks.get(key), world.leases.get(key), ...roles];
      return (
        objects.some((object) => object && hasFinalizer(object)) ||
        Boolean(world.pods?.related(key).length)
      );
    };
    return new Set([...world.keys()].filter(guarded));
  }

  /** Does what can be done now. Resolves to what stands in the way of the rest. */
  async #round(): Promise<string[]> {
    const { world } = this.#context;
    const locks = this.#guarded();
    const held = new Map<Key, string>();
    const pass = new Pass();
    for (const [key, view] of world.views) {
      const lock = parentOf(view.lease) ?? key;
      if (!locks.has(lock)) continue;
      await pass.step(async () => {
        if (world.views.get(key) === view) await sweepLease(this.#context, view);
      });
      if (view.mayBeHeld)
        held.set(lock, `${lock === key ? lock : `A key of ${lock}`} ${heldBy(view)}`);
    }
    for (const [lock, obstacle] of held) {
      if (!this.#told.has(lock)) this.#options.tell(`Waiting: ${obstacle}`);
      this.#told.add(lock);
    }

    // Nothing is taken away until each lock has been free, so that a run that times out on an
    // app that still runs leaves the installation working.
    const free = [...locks].filter((lock) => !held.has(lock));
    for (const lock of free) this.#seenFree.add(lock);
    const obstacles = [...held.values()];
    if ([...held.keys()].every((lock) => this.#seenFree.has(lock))) {
      const release = async (lock: Key): Promise<void> => {
        let done = false;
        await pass.step(async () => {
          done = await this.#release(lock);
        });
        if (done) this.#cleaned.add(lock);
        else
          obstacles.push(
            `${lock} is not finished: ${pass.failure?.message ?? 'it is in use or being deleted'}`,
          );
      };
      while (free.length > 0) await Promise.all(free.splice(0, QUEUE_LIMITS.workers).map(release));
    }
    this.#failure = pass.failure;
    return obstacles;
  }

  /** In the order of a deletion: Lease, Role, lock. Resolves to false if it must wait. */
  async #release(key: Key): Promise<boolean> {
    const context = this.#context;
    const { world, api } = context;
    const strip = async <T extends KubeObject>(cache: Cache<T>, object?: T): Promise<void> => {
      if (object && hasFinalizer(object)) await api.update(cache, object, withoutFinalizer(object));
    };

    const lock = world.locks.get(key);
    if (lock && isDeleting(lock)) {
      if (!(await retireLease(context, lock)) && !world.leases.get(key)) return false;
    } else if (lock && lock.metadata.annotations?.[CLEANUP_ANNOTATION] !== this.#mark) {
      // Tells a running operator not to put back what goes next.
      const annotations = { ...lock.metadata.annotations, [CLEANUP_ANNOTATION]: this.#mark };
      await api.update(world.locks, lock, withMetadata(lock, { annotations }));
    }
    const view = world.views.get(key);
    if (view && hasFinalizer(view.lease)) {
      if (view.mayBeHeld) return false;
      if (!view.copy.deleting) await strip(world.leases, view.lease);
      else if ((await finalizeLease(context, view)) !== Infinity) return false;
    }
    for (const cache of [world.bindings, world.roles]) {
      if (cache) for (const object of cache.related(key)) await strip(cache, object);
    }
    await labelHolders(context, key);
    await strip(world.locks, world.locks.get(key));
    return true;
  }
}
