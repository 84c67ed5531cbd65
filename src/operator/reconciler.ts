import { isDeepStrictEqual } from 'node:util';
import { ANNOTATION } from '../protocol/names.ts';
import { claimLock, declareLease } from './declaration.ts';
import { finalizeLease, retireLease } from './deletion.ts';
import { type EventRecorder, eventsBetween } from './events.ts';
import { labelHolders } from './holder-labels.ts';
import type { LeaseView } from './lease-view.ts';
import type { OperatorMetrics } from './metrics.ts';
import { Pass } from './pass.ts';
import type { Outcome } from './queue.ts';
import {
  type DistributedLock,
  type Key,
  type Problem,
  hasFinalizer,
  isDeleting,
  splitKey,
  withoutFinalizer,
} from './resource.ts';
import { grantRole, hasRole, removeRole } from './roles.ts';
import { statusOf } from './status.ts';
import { isCollectable, sweepLease } from './upkeep.ts';
import type { Context } from './world.ts';

export interface ReconcilerOptions {
  /** The Lease of the operator's own election, which no DistributedLock may govern. */
  readonly ownLease: Key;
  readonly collectAfterMs: number;
  readonly events: EventRecorder;
  readonly metrics: OperatorMetrics;
}

const STATUS_INTERVAL_MS = 1000;

/** How often to look at something whose change would not bring this key back. */
const RECHECK_MS = 2000;

const PROBLEMS = {
  deleting: {
    reason: 'Deleting',
    message: 'The lock is being deleted, and stays until its holders have gone.',
  },
  cleanedUp: {
    reason: 'CleanedUp',
    message: '"leasehold cleanup" has run. Restart the operator to manage this lock again.',
  },
  reserved: {
    reason: 'NameReserved',
    message: "The operator's own election uses the Lease of this name. Choose another name.",
  },
  labelsDisabled: {
    reason: 'HolderLabelsDisabled',
    message: 'labelHolders has no effect, as the operator runs with --disable-holder-labels.',
  },
} as const satisfies Record<string, Problem>;

function unreadable(detail: string): Problem {
  const advice = `Upgrade Leasehold, or stop the lock's users and remove ${ANNOTATION.state}.`;
  const message = `The Lease can't be read, and is left as it is: ${detail}.`;
  return {
    reason: 'UnreadableState',
    message: detail.includes(ANNOTATION.state) ? `${message} ${advice}` : message,
  };
}

/** Brings one lock, or the Lease of one key, to the state that it should be in. Safe to repeat. */
export class Reconciler {
  readonly #context: Context;
  readonly #options: ReconcilerOptions;
  readonly #statusWrittenAt = new Map<Key, number>();

  constructor(context: Context, options: ReconcilerOptions) {
    this.#context = context;
    this.#options = options;
  }

  async reconcile(key: Key): Promise<Outcome> {
    const { world, log } = this.#context;
    const { metrics } = this.#options;
    const { namespace } = splitKey(key);
    const synced = [world.locks, world.leases].every(
      (cache) => cache.state(namespace) === 'synced',
    );
    if (!synced) return { kind: 'done', againAt: Infinity };

    const pass = new Pass();
    const finish = metrics.reconcileSeconds.startTimer();
    let crashed = false;
    try {
      await this.#run(key, pass);
    } catch (error) {
      // One lock's odd Lease must not stop the others from being served.
      log.error({ lock: key, err: error }, 'reconcile crashed');
      crashed = true;
    }
    finish();

    const { againAt, failure, outdated, problem } = pass;
    if (failure) log.warn({ lock: key, detail: failure.message }, 'reconcile failed');
    const result = failure || crashed ? 'error' : outdated ? 'conflict' : 'success';
    metrics.reconciles.inc({ result });
    // No watch covers an object that isn't ours, so it is looked at again and again.
    if (result === 'success' && !problem?.reason.endsWith('NotOwned'))
      return { kind: 'done', againAt };
    return { kind: 'retry', againAt, retryAfterMs: failure?.retryAfterMs };
  }

  async #run(key: Key, pass: Pass): Promise<void> {
    const { world } = this.#context;
    const lock = world.locks.get(key);
    if (key === this.#options.ownLease) {
      pass.problem = PROBLEMS.reserved;
    } else if (lock && world.isCleanedUp(lock) && !isDeleting(lock)) {
      pass.problem = PROBLEMS.cleanedUp;
      await this.#tendLease(key, pass);
    } else {
      // The policy goes first, so that the sweep grants by the new one.
      if (lock && !isDeleting(lock)) await this.#declare(key, pass);
      await this.#tendLease(key, pass);
      if (lock && isDeleting(lock)) await this.#retire(key, pass);
      if (!lock) await pass.step(() => this.#removeOrphanedRole(key));
      await this.#label(key, pass);
    }
    await pass.step(() => this.#report(key, lock, pass));
  }

  /** Runs `work` on the lock as it is now, unless it has gone or its deletion has begun since. */
  #onLiveLock(
    key: Key,
    pass: Pass,
    work: (context: Context, lock: DistributedLock) => Promise<Problem | void>,
  ): Promise<boolean> {
    const { world } = this.#context;
    return pass.require(async () => {
      const lock = world.locks.get(key);
      if (!lock || isDeleting(lock)) return PROBLEMS.deleting;
      if (world.isCleanedUp(lock)) return PROBLEMS.cleanedUp;
      return work(this.#context, lock);
    });
  }

  async #declare(key: Key, pass: Pass): Promise<void> {
    const { world } = this.#context;
    const owned =
      (await this.#onLiveLock(key, pass, claimLock)) &&
      (await this.#onLiveLock(key, pass, declareLease));
    const wanted = world.locks.get(key)?.spec.serviceAccountNames.length !== 0;
    if (!wanted || pass.problem?.reason === 'LeaseNotOwned') {
      await pass.require(() => removeRole(this.#context, key));
    } else if (owned && pass.has(world.roles, key) && pass.has(world.bindings, key)) {
      await this.#onLiveLock(key, pass, grantRole);
    }
  }

  async #tendLease(key: Key, pass: Pass): Promise<void> {
    const { world, api, clock } = this.#context;
    const { collectAfterMs, metrics } = this.#options;
    const onView = (work: (view: LeaseView) => Promise<void>): Promise<boolean> =>
      pass.step(async () => {
        const view = world.views.get(key);
        if (view) await work(view);
      });

    await onView(async (view) => pass.wakeAt(await sweepLease(this.#context, view)));
    await onView(async (view) => pass.wakeAt(await finalizeLease(this.#context, view)));
    await onView(async (view) => {
      if (world.locks.get(key) || !isCollectable(view)) return;
      const collectAt = view.changedAt + collectAfterMs;
      if (clock.now() < collectAt) return pass.wakeAt(collectAt);
      await api.delete(world.leases, view.lease);
      metrics.collectedLeases.inc();
    });
  }

  /** The Role goes after the Lease, or the holder would lose the right to release. */
  async #retire(key: Key, pass: Pass): Promise<void> {
    const { world, api, clock } = this.#context;
    pass.problem = PROBLEMS.deleting;
    await pass.step(async () => {
      const lock = world.locks.get(key);
      if (!lock || !isDeleting(lock) || !hasFinalizer(lock)) return;
      if (!(await retireLease(this.#context, lock))) {
        // The Lease's next change brings us back. A key's doesn't.
        if (!world.views.get(key)?.copy.deleting) pass.wakeAt(clock.now() + RECHECK_MS);
        return;
      }
      await removeRole(this.#context, key);
      await labelHolders(this.#context, key);
      await api.update(world.locks, lock, withoutFinalizer(lock));
    });
  }

  /** The lock may have been forced away, or this replica's watch may not have shown it yet. */
  async #removeOrphanedRole(key: Key): Promise<void> {
    const { world, api } = this.#context;
    const view = world.views.get(key);
    if (!hasRole(this.#context, key) || (view?.record?.declared && view.mayBeHeld)) return;
    if (!(await api.read(world.locks, key))) await removeRole(this.#context, key);
  }

  async #label(key: Key, pass: Pass): Promise<void> {
    const { world } = this.#context;
    const lock = world.locks.get(key);
    if (!lock?.spec.labelHolders || world.isCleanedUp(lock)) {
      await pass.step(() => labelHolders(this.#context, key));
    } else if (!world.pods) {
      pass.problem ??= PROBLEMS.labelsDisabled;
    } else if (pass.has(world.pods, key)) {
      await pass.require(() => labelHolders(this.#context, key, world.views.get(key)));
    }
  }

  /** `reconciled` is the lock as it was when the pass began: `pass` says nothing of a later spec. */
  async #report(key: Key, reconciled: DistributedLock | undefined, pass: Pass): Promise<void> {
    const { world, api, clock } = this.#context;
    const { events, ownLease } = this.#options;
    const lock = world.locks.get(key);
    if (!lock) {
      this.#statusWrittenAt.delete(key);
      return events.forget(key);
    }
    const { uid, generation } = lock.metadata;
    if (reconciled?.metadata.uid !== uid || reconciled.metadata.generation !== generation) return;
    if (pass.undecided) return;

    const view = key === ownLease ? undefined : world.views.get(key);
    const problem = view?.unreadable === undefined ? pass.problem : unreadable(view.unreadable);
    const status = statusOf(lock, view?.record, problem, clock.wallMs());
    if (isDeepStrictEqual(status, lock.status)) return;
    const allowedAt = (this.#statusWrittenAt.get(key) ?? -Infinity) + STATUS_INTERVAL_MS;
    if (clock.now() < allowedAt) return pass.wakeAt(allowedAt);

    await api.update(world.locks, lock, { ...lock, status }, 'status');
    this.#statusWrittenAt.set(key, clock.now());
    for (const event of eventsBetween(lock.status, status, view?.expiredTokens)) {
      events.record(lock, event);
    }
  }
}
