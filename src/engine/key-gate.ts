import type { LockRecord } from '../lock/record.ts';
import { renewalIntervalMs, startingWindowMs } from '../lock/timing.ts';
import { LockError, invalid } from '../protocol/errors.ts';
import type { Policy } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import type { Context } from './context.ts';
import type { Governor } from './governor.ts';
import { isOutside } from './outside-store.ts';
import { Pause, keySpaceOf, missingStore, pinTextOf } from './pin.ts';
import { Pinning } from './pinning.ts';
import { Session } from './session.ts';
import type { Stores } from './sessions.ts';
import type { Copy, Store } from './store.ts';

/** How soon a failed read of the lock is tried again, as a share of the lease duration. */
const RETRY_SHARE = 1 / 30;

/** A gate to an outside store stays this long after its last use, to spare the next one a check. */
const LINGER_MS = 5000;

/** Pinning takes two rounds, and more only when others write the lock's record meanwhile. */
const PINNING_ROUNDS = 8;

/** Where a lock's keys are. Once the lock's record names another, it never vouches for this again. */
interface Home {
  readonly id: string;
  readonly store: Store | Pinning | LockError;
  /** By key. */
  readonly sessions: Map<string, Session>;
}

/**
 * A pin that was left while its keys were in use. Should it come back, its store is still active,
 * and new sessions would take out the entries of the lost holds, whose windows may not have ended.
 */
interface LeftPin {
  readonly number: string;
  readonly waitMs: number;
  readonly settlesAt: number;
}

/**
 * The keys of one lock. The lock's record doesn't list their holds, so its deletion can't wait for
 * them. Instead their windows rest on reads of that record, and one read serves them all.
 */
export class KeyGate implements Governor {
  epoch = '';
  vouchedAt = -Infinity;

  readonly #context: Context;
  readonly #lock: Session;
  readonly #stores: Stores;
  readonly #onClose: () => void;
  readonly #stopObserving: () => void;
  readonly #alarm: Alarm;
  #home: Home | undefined;
  #policy: Policy;
  #deleting = false;
  #refusal: LockError | undefined;
  /** An entry keeps the lease duration that it began with, so reads keep up with the shortest. */
  #shortestMs = Infinity;
  #longestMs = 0;
  #left: LeftPin | undefined;
  #seen: readonly unknown[] = [];
  #opening = 0;
  #openedAt = -Infinity;
  #refreshing = false;
  #retryAt = -Infinity;
  #closed = false;

  constructor(context: Context, lock: Session, stores: Stores, onClose: () => void) {
    this.#context = context;
    this.#lock = lock;
    this.#stores = stores;
    this.#onClose = onClose;
    this.#policy = context.defaultPolicy;
    this.#alarm = new Alarm(context.clock, () => this.#keepVouching());
    this.#stopObserving = lock.observe(() => this.#update());
    this.#update();
  }

  get sessions(): Session[] {
    return [...(this.#home?.sessions.values() ?? [])];
  }

  govern(record: LockRecord): LockRecord {
    return {
      ...record,
      policy: this.#policy,
      declared: this.#lock.record?.declared ?? true,
      deleting: record.deleting || this.#deleting,
    };
  }

  refusal(): LockError | undefined {
    return this.#refusal;
  }

  /** Calls `use` with the key's session: at once if the lock was read lately, else after a read. */
  open(key: string, use: (session: Session | LockError) => void): void {
    this.#openedAt = this.#context.clock.now();
    const ageMs = this.#openedAt - this.vouchedAt;
    const fresh = !this.#refusal && ageMs < startingWindowMs(this.#shortestMs);
    const session = fresh ? this.#session(key) : undefined;
    if (session) {
      use(session);
      this.#keepVouching();
      return;
    }
    this.#opening += 1;
    const finish = (error?: LockError): void => {
      this.#update();
      use(error ?? this.#refusal ?? this.#session(key) ?? this.#unpinned());
      this.#opening -= 1;
      this.#keepVouching();
    };
    this.#prepare(fresh).then(() => finish(), finish);
  }

  close(): void {
    this.#closed = true;
    this.#alarm.cancel();
    this.#stopObserving();
    this.#pinning?.close();
    this.#onClose();
    for (const session of this.sessions) session.close();
  }

  get #pinning(): Pinning | undefined {
    return this.#home?.store instanceof Pinning ? this.#home.store : undefined;
  }

  get #name(): string {
    return this.#lock.replica.address.name;
  }

  async #prepare(fresh: boolean): Promise<void> {
    if (!fresh) await this.#lock.confirm();
    for (let round = 0; round < PINNING_ROUNDS; round++) {
      const pinning = this.#pinning;
      if (!pinning || pinning.keys || this.#refusal || this.#closed) return;
      await pinning.check();
      if (pinning === this.#pinning && pinning.refusal) return;
    }
  }

  #unpinned(): LockError {
    const detail = `The store "${this.#policy.keys?.store}" of "${this.#name}" is being pinned.`;
    return this.#pinning?.refusal ?? new LockError('unavailable', `${detail} Try again.`);
  }

  /** Nothing while an outside store isn't known to be the pinned one. */
  #session(key: string): Session | LockError | undefined {
    const home = this.#home;
    const store = home?.store instanceof Pinning ? home.store.keys : home?.store;
    if (!home || !store || this.#closed) return undefined;
    if (store instanceof LockError) return store;
    const left = this.#left;
    const isBack = left && left.number === this.#pinning?.pinNumber;
    if (isBack && this.#context.clock.now() < left.settlesAt) {
      return new Pause(this.#name, this.#policy.keys?.store ?? '', left);
    }
    let session = home.sessions.get(key);
    if (!session) {
      session = new Session(this.#context, store, { name: this.#name, key }, this, () => {
        home.sessions.delete(key);
        if (home.sessions.size === 0 && home === this.#home) this.#keepVouching();
      });
      home.sessions.set(key, session);
    }
    return session;
  }

  #homeIn(storeName: string, copy: Copy | undefined): Home {
    const store = this.#stores.keys.get(storeName);
    const pinned = store && isOutside(store) && copy?.kind === 'present';
    const id = pinned
      ? [storeName, copy.uid, keySpaceOf(this.#name, copy).owner, pinTextOf(copy)].join('/')
      : storeName;
    if (id === this.#home?.id) return this.#home;
    if (!store) return { id, store: missingStore(this.#name, storeName), sessions: new Map() };
    if (!isOutside(store)) return { id, store, sessions: new Map() };
    const pinning = new Pinning({
      context: this.#context,
      lock: this.#lock,
      locks: this.#stores.locks,
      storeName,
      store,
      onChecked: () => this.#keepVouching(),
    });
    return { id, store: pinning, sessions: new Map() };
  }

  #update(): void {
    const { copy, confirmed } = this.#lock.replica;
    if (this.#seen[0] === copy && this.#seen[1] === confirmed) return;
    this.#seen = [copy, confirmed];
    const { record, refusal } = this.#lock;
    const before = this.#home;
    if (refusal && !record) {
      // Unreadable: what was vouched for stands, and runs out.
      this.#refusal = refusal;
    } else if (record?.policy.keys) {
      this.#home = this.#homeIn(record.policy.keys.store, copy);
      const uid = record.declared && copy?.kind === 'present' ? copy.uid : '';
      const epoch = `${uid}/${this.#home.id}`;
      if (epoch !== this.epoch) this.vouchedAt = -Infinity;
      this.epoch = epoch;
      this.#policy = record.policy;
      this.#deleting = record.deleting;
      this.#refusal = record.deleting
        ? new LockError('unavailable', `"${this.#name}" is being deleted, and grants no keys.`)
        : undefined;
      this.#shortestMs = Math.min(this.#shortestMs, 1000 * record.policy.leaseDurationSeconds);
      this.#longestMs = Math.max(this.#longestMs, 1000 * record.policy.leaseDurationSeconds);
      if (!record.deleting) this.vouchedAt = confirmed.sentAt;
    } else {
      this.epoch = '';
      this.vouchedAt = -Infinity;
      const detail = `"${this.#name}" has no keys. Declare it with spec.keys, and let it get Ready.`;
      this.#refusal = refusal ?? invalid('key', detail);
    }
    if (before && before !== this.#home) this.#leave(before);
    for (const session of this.sessions) session.wake();
    if (before) this.#keepVouching();
  }

  /** Before any of its sessions steps again, and takes the new home's vouching for its own. */
  #leave({ store, sessions }: Home): void {
    if (store instanceof Pinning) store.close();
    if (store instanceof Pinning && store.pinNumber && sessions.size > 0) {
      const waitMs = this.#longestMs + 1000 * this.#policy.lockDelaySeconds;
      const settlesAt = this.#context.clock.now() + waitMs;
      this.#left = { number: store.pinNumber, waitMs, settlesAt };
    }
    this.#opening += 1;
    for (const session of sessions.values()) session.retire();
    this.#opening -= 1;
    // The wait for earlier windows starts now, and not with the next request.
    if (!this.#refusal && store instanceof Pinning && this.#isPinned()) void this.#pinning?.check();
  }

  #isPinned(): boolean {
    const { copy } = this.#lock.replica;
    return copy?.kind === 'present' && pinTextOf(copy) !== undefined;
  }

  #keepVouching(): void {
    if (this.#closed || this.#refreshing) return;
    const { clock } = this.#context;
    if (!this.#home?.sessions.size) {
      if (this.#opening > 0) return;
      const pinning = this.#pinning;
      const idleAt = pinning ? Math.max(this.#openedAt, pinning.busyUntil) + LINGER_MS : -Infinity;
      const closeAt = Math.max(idleAt, this.#left?.settlesAt ?? -Infinity);
      if (clock.now() < closeAt) this.#alarm.set(closeAt);
      else this.close();
      return;
    }
    const readAt = this.#lock.replica.confirmed.sentAt + renewalIntervalMs(this.#shortestMs, 0.9);
    const dueAt = Math.max(readAt, this.#retryAt);
    if (clock.now() < dueAt) {
      this.#alarm.set(dueAt);
      return;
    }
    this.#refreshing = true;
    const finish = (): void => {
      this.#refreshing = false;
      this.#retryAt = clock.now() + this.#shortestMs * RETRY_SHARE;
      this.#keepVouching();
    };
    this.#lock.confirmWithin(this.#shortestMs).then(finish, finish);
  }
}
