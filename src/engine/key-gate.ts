import type { LockRecord } from '../lock/record.ts';
import { renewalIntervalMs, startingWindowMs } from '../lock/timing.ts';
import { LockError, invalid } from '../protocol/errors.ts';
import type { Policy } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import type { Context } from './context.ts';
import type { Governor } from './governor.ts';
import { Session } from './session.ts';
import type { Store } from './store.ts';

/** How soon a failed read of the lock is tried again, as a share of the lease duration. */
const RETRY_SHARE = 1 / 30;

/**
 * The keys of one lock. The lock's record doesn't list their holds, so its deletion can't wait for
 * them. Instead their windows rest on reads of that record, and one read serves them all.
 */
export class KeyGate {
  epoch = '';
  vouchedAt = -Infinity;
  /** By store and key. */
  readonly sessions = new Map<string, Session>();

  readonly #context: Context;
  readonly #lock: Session;
  readonly #stores: ReadonlyMap<string, Store>;
  readonly #onClose: () => void;
  readonly #stopObserving: () => void;
  readonly #alarm: Alarm;
  #policy: Policy;
  #deleting = false;
  #refusal: LockError | undefined;
  /** An entry keeps the lease duration that it began with, so reads keep up with the shortest. */
  #shortestMs = Infinity;
  #seen: readonly unknown[] = [];
  #opening = 0;
  #refreshing = false;
  #retryAt = -Infinity;
  #closed = false;

  constructor(
    context: Context,
    lock: Session,
    stores: ReadonlyMap<string, Store>,
    onClose: () => void,
  ) {
    this.#context = context;
    this.#lock = lock;
    this.#stores = stores;
    this.#onClose = onClose;
    this.#policy = context.defaultPolicy;
    this.#alarm = new Alarm(context.clock, () => this.#keepVouching());
    this.#stopObserving = lock.observe(() => this.#update());
    this.#update();
  }

  govern(record: LockRecord): LockRecord {
    const deleting = record.deleting || this.#deleting;
    return {
      ...record,
      policy: this.#policy,
      declared: this.#lock.record?.declared ?? true,
      deleting,
    };
  }

  /** Calls `use` with the key's session: at once if the lock was read lately, else after a read. */
  open(key: string, use: (session: Session | LockError) => void): void {
    const ageMs = this.#context.clock.now() - this.vouchedAt;
    if (!this.#refusal && ageMs < startingWindowMs(this.#shortestMs)) {
      use(this.#session(key));
      return;
    }
    this.#opening += 1;
    const finish = (error?: LockError): void => {
      this.#update();
      use(error ?? this.#refusal ?? this.#session(key));
      this.#opening -= 1;
      this.#keepVouching();
    };
    this.#lock.confirm().then(() => finish(), finish);
  }

  close(): void {
    this.#closed = true;
    this.#alarm.cancel();
    this.#stopObserving();
    this.#onClose();
    for (const session of this.sessions.values()) session.close();
  }

  #session(key: string): Session | LockError {
    const { name } = this.#lock.replica.address;
    const storeName = this.#policy.keys?.store ?? '';
    const store = this.#stores.get(storeName);
    if (!store) {
      return new LockError(
        'unavailable',
        `The keys of "${name}" live in the store "${storeName}", which this sidecar doesn't have. ` +
          `Start it with --store ${storeName}=URL.`,
        { field: 'store' },
      );
    }
    const id = `${storeName}/${key}`;
    let session = this.sessions.get(id);
    if (!session) {
      session = new Session(
        this.#context,
        store,
        { name, key },
        this.#governorFor(storeName),
        () => {
          this.sessions.delete(id);
          if (this.sessions.size === 0) this.#keepVouching();
        },
      );
      this.sessions.set(id, session);
    }
    this.#keepVouching();
    return session;
  }

  /** A lock that was made again with another store must not vouch for keys in the old one. */
  #governorFor(storeName: string): Governor {
    const current = (): boolean => this.#policy.keys?.store === storeName;
    const gate = (): KeyGate => this;
    return {
      get epoch(): string {
        return gate().epoch;
      },
      get vouchedAt(): number {
        return current() ? gate().vouchedAt : -Infinity;
      },
      govern: (record) => this.govern(record),
      refusal: () => this.#refusal ?? (current() ? undefined : this.#gone()),
    };
  }

  #gone(): LockError {
    const { name } = this.#lock.replica.address;
    return new LockError('unavailable', `"${name}" is being deleted, and grants no keys.`);
  }

  #update(): void {
    const { copy, confirmed, address } = this.#lock.replica;
    if (this.#seen[0] === copy && this.#seen[1] === confirmed) return;
    this.#seen = [copy, confirmed];
    const { record, refusal } = this.#lock;
    if (refusal && !record) {
      // Unreadable: what was vouched for stands, and runs out.
      this.#refusal = refusal;
    } else if (record?.policy.keys) {
      const uid = record.declared && copy?.kind === 'present' ? copy.uid : '';
      const epoch = `${uid}/${record.policy.keys.store}`;
      if (epoch !== this.epoch) this.vouchedAt = -Infinity;
      this.epoch = epoch;
      this.#policy = record.policy;
      this.#deleting = record.deleting;
      this.#refusal = record.deleting ? this.#gone() : undefined;
      this.#shortestMs = Math.min(this.#shortestMs, 1000 * record.policy.leaseDurationSeconds);
      if (!record.deleting) this.vouchedAt = confirmed.sentAt;
    } else {
      this.epoch = '';
      this.vouchedAt = -Infinity;
      const detail = `"${address.name}" has no keys. Declare it with spec.keys, and let it get Ready.`;
      this.#refusal = refusal ?? invalid('key', detail);
    }
    for (const session of this.sessions.values()) session.wake();
    if (this.sessions.size > 0) this.#keepVouching();
  }

  #keepVouching(): void {
    if (this.#closed || this.#refreshing) return;
    if (this.sessions.size === 0) {
      if (this.#opening === 0) this.close();
      return;
    }
    const { clock } = this.#context;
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
