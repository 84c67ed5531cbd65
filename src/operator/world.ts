import type { Clock, Random } from '../engine/clock.ts';
import type { KubeClient } from '../kube/client.ts';
import type { KubeFailure } from '../kube/failure.ts';
import { type KubeObject, LEASES, PODS, type Resource } from '../kube/resources.ts';
import type { Holder } from '../lock/record.ts';
import type { Lease } from '../stores/lease-object.ts';
import type { Logger } from '../telemetry/logger.ts';
import type { Api } from './api.ts';
import { Cache, type CacheOptions } from './cache.ts';
import { HOLDER_MARK, locksOfPod } from './holder-labels.ts';
import { LeaseView } from './lease-view.ts';
import {
  CLEANUP_ANNOTATION,
  DISTRIBUTED_LOCKS,
  type DistributedLock,
  type Key,
  MANAGED_SELECTOR,
  isManaged,
  keyOf,
} from './resource.ts';
import { ROLES, ROLE_BINDINGS, locksOfRole } from './roles.ts';

export interface Scope {
  /** Empty for the whole cluster. */
  readonly namespaces: readonly string[];
  readonly holderLabels: boolean;
  readonly roles: boolean;
}

export interface WorldListener {
  /** Something of this lock, or this key's Lease, has changed. */
  onChange(key: Key): void;
  /** A watch has started to work, or has failed in a new way. */
  onState(resource: Resource, failure: KubeFailure | undefined): void;
  onExpiry(key: Key, holder: Holder): void;
}

/** What a step of a reconcile works with. */
export interface Context {
  readonly world: World;
  readonly api: Api;
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Logger;
}

/** All that the operator watches. A standby watches too, so that it takes over without a pause. */
export class World {
  readonly locks: Cache<DistributedLock>;
  readonly leases: Cache<Lease>;
  /** Each is missing if its feature is switched off. */
  readonly pods: Cache<KubeObject> | undefined;
  readonly roles: Cache<KubeObject> | undefined;
  readonly bindings: Cache<KubeObject> | undefined;
  readonly views = new Map<Key, LeaseView>();
  /** Locks that were cleaned up while this process watched. */
  readonly #cleanedUp = new Set<Key>();

  constructor(scope: Scope, clock: Clock, listener: WorldListener) {
    const cache = <T extends KubeObject>(
      options: Omit<CacheOptions<T>, 'namespaces' | 'onState'>,
    ): Cache<T> =>
      new Cache<T>({
        ...options,
        namespaces: scope.namespaces,
        onState: (failure) => listener.onState(options.selection.resource, failure),
      });
    const dependents = (
      selection: CacheOptions<KubeObject>['selection'],
      locksOf: (object: KubeObject) => Key[],
    ): Cache<KubeObject> =>
      cache({
        selection,
        locksOf,
        selects: (object) => locksOf(object).length > 0,
        onChange: (_key, ...versions) => {
          const locks = versions.flatMap((object) => (object ? locksOf(object) : []));
          for (const lock of locks) listener.onChange(lock);
        },
      });

    this.locks = cache<DistributedLock>({
      selection: { resource: DISTRIBUTED_LOCKS },
      onChange: (key, lock, previous) => {
        const mark = lock?.metadata.annotations?.[CLEANUP_ANNOTATION];
        if (mark === undefined) this.#cleanedUp.delete(key);
        else if (previous && previous.metadata.annotations?.[CLEANUP_ANNOTATION] !== mark) {
          this.#cleanedUp.add(key);
        }
        listener.onChange(key);
      },
    });
    this.leases = cache<Lease>({
      selection: { resource: LEASES, labelSelector: MANAGED_SELECTOR },
      selects: isManaged,
      onChange: (key, lease) => {
        const view = this.views.get(key);
        if (!lease) this.views.delete(key);
        else if (view?.copy.uid !== lease.metadata.uid) {
          this.views.set(key, new LeaseView(lease, clock.now()));
        } else {
          for (const holder of view.observe(lease, clock.now())) listener.onExpiry(key, holder);
        }
        listener.onChange(key);
      },
    });
    if (scope.holderLabels) {
      const selection = { resource: PODS, labelSelector: HOLDER_MARK, metadataOnly: true };
      this.pods = dependents(selection, locksOfPod);
    }
    if (scope.roles) {
      const labelSelector = MANAGED_SELECTOR;
      this.roles = dependents({ resource: ROLES, labelSelector }, locksOfRole);
      this.bindings = dependents({ resource: ROLE_BINDINGS, labelSelector }, locksOfRole);
    }
  }

  get caches(): (Cache<KubeObject> | Cache<DistributedLock>)[] {
    const all = [this.locks, this.leases, this.pods, this.roles, this.bindings];
    return all.filter((cache) => cache !== undefined);
  }

  start(client: KubeClient, signal: AbortSignal): void {
    for (const cache of this.caches) cache.start(client, signal);
  }

  /** Every key that may have work. */
  keys(): Set<Key> {
    const related = this.caches.flatMap((cache) => [...cache.relatedLocks()]);
    return new Set([...this.locks.keys(), ...this.leases.keys(), ...related]);
  }

  /** A mark that was there before this process started is an earlier installation's. */
  isCleanedUp(lock: DistributedLock): boolean {
    return this.#cleanedUp.has(keyOf(lock));
  }
}
