import { LockError } from '../protocol/errors.ts';
import { Alarm } from './alarm.ts';
import { UNHURRIED, toLockError } from './backoff.ts';
import type { Context } from './context.ts';
import type { Identity, OutsideStore } from './outside-store.ts';
import {
  Pause,
  type Pin,
  bindingOf,
  floorOf,
  judge,
  keySpaceOf,
  misconfigured,
  pinOf,
  pinned,
  wrongStore,
} from './pin.ts';
import type { Session } from './session.ts';
import type { Failure, Present, Store } from './store.ts';

/** A refusal is repeated for this long, so that many requests don't make many calls. */
const REFUSAL_MS = 200;

const CALL = { timeoutMs: UNHURRIED.timeoutMs };

export interface PinningParts {
  readonly context: Context;
  readonly lock: Session;
  /** Where the lock's own record is. */
  readonly locks: Store;
  readonly storeName: string;
  readonly store: OutsideStore;
  /** Called when a check has ended, however it did. */
  readonly onChecked: () => void;
}

function refusalOf(failure: Failure): LockError {
  return failure.code === 'rejected' ? misconfigured(failure.detail) : toLockError(failure);
}

/**
 * Ties a lock to an outside store, for as long as the lock's record shows one pin, or none.
 *
 * A key's window ends `W` after the last read of the record that showed its pin. So whoever has
 * seen a new pin for `D` knows that all earlier windows have ended, and says so in the store, which
 * serves nobody before then.
 */
export class Pinning {
  /** The keys, while the store is known to be the pinned one. */
  keys: Store | undefined;
  /** The number of the pin that `keys` were opened under. */
  pinNumber: string | undefined;
  /** Why `keys` is missing, by the last check. */
  refusal: LockError | undefined;

  readonly #parts: PinningParts;
  readonly #seenAt: number;
  readonly #alarm: Alarm;
  #settlesAt = -Infinity;
  #checkedAt = -Infinity;
  #checking: Promise<void> | undefined;
  #closed = false;

  constructor(parts: PinningParts) {
    this.#parts = parts;
    this.#seenAt = parts.context.clock.now();
    this.#alarm = new Alarm(parts.context.clock, () => {
      this.#checkedAt = -Infinity;
      void this.check();
    });
  }

  /** It has work until then, whether or not anybody asks. */
  get busyUntil(): number {
    return this.#checking ? Infinity : this.#settlesAt;
  }

  /** Resolves once there are `keys`, or a `refusal`, or the record shows another pin. */
  check(): Promise<void> {
    const { clock } = this.#parts.context;
    if (this.refusal && clock.now() < this.#checkedAt + REFUSAL_MS) return Promise.resolve();
    this.#checking ??= this.#bind()
      .then(
        () => (this.refusal = undefined),
        (error: unknown) => this.#refuse(error),
      )
      .then(() => {
        this.#checking = undefined;
        this.#checkedAt = clock.now();
        this.#parts.onChecked();
      });
    return this.#checking;
  }

  close(): void {
    this.#closed = true;
    this.#alarm.cancel();
  }

  #refuse(error: unknown): void {
    if (!(error instanceof LockError)) throw error;
    if (this.#closed) return;
    const { context, lock } = this.#parts;
    if (error.message !== this.refusal?.message) {
      context.emit({ type: 'trouble', lock: lock.replica.address.name, detail: error.message });
    }
    this.refusal = error;
  }

  async #bind(): Promise<void> {
    const { lock, store, storeName } = this.#parts;
    // The copy is from before the store is asked, so a pin for a state that has passed never lands.
    const { copy, address } = lock.replica;
    if (this.#closed || copy?.kind !== 'present' || !lock.record?.policy.keys) return;
    const pin = pinOf(address.name, copy);
    if (pin && pin.address !== store.address) {
      await lock.confirm();
      throw wrongStore(address.name, storeName, 'address');
    }
    const identity = await this.#identify(copy);
    if (this.#closed) return;
    const verdict = pin ? judge(pin, identity) : 'replace';
    if (verdict === 'foreign') {
      // Somebody may just have moved the pin to it, which then closes this pinning.
      await lock.confirm();
      throw wrongStore(address.name, storeName, 'id');
    }
    if (!pin || verdict === 'replace') await this.#replace(copy, identity);
    else if (verdict === 'active' || (await this.#activate(copy, pin))) this.#open(copy, pin);
  }

  async #identify(copy: Present): Promise<Identity> {
    const { lock, store } = this.#parts;
    const space = keySpaceOf(lock.replica.address.name, copy);
    let identity = await store.identify(space, CALL);
    // One failure may be only a connection that had gone stale.
    if (identity.kind === 'failed') identity = await store.identify(space, CALL);
    if (identity.kind === 'failed') throw refusalOf(identity);
    return identity;
  }

  async #replace(copy: Present, identity: Identity): Promise<void> {
    const { context, lock, locks, store } = this.#parts;
    const policy = lock.record?.policy ?? context.defaultPolicy;
    const document = pinned(copy, policy, store.address, identity);
    const outcome = await locks.write(lock.replica.address, copy, document, CALL);
    if (outcome.kind === 'failed') throw toLockError(outcome);
    await lock.confirm();
  }

  async #activate(copy: Present, pin: Pin): Promise<boolean> {
    const { context, lock, store, storeName } = this.#parts;
    const { name } = lock.replica.address;
    this.#settlesAt = this.#seenAt + pin.waitMs;
    if (context.clock.now() < this.#settlesAt) {
      this.#alarm.set(this.#settlesAt);
      throw new Pause(name, storeName, pin);
    }
    const binding = bindingOf(keySpaceOf(name, copy), pin);
    const identity = await store.activate(binding, floorOf(copy), CALL);
    if (identity.kind === 'failed') throw refusalOf(identity);
    return judge(pin, identity) === 'active';
  }

  #open(copy: Present, pin: Pin): void {
    const { lock, store } = this.#parts;
    this.#alarm.cancel();
    this.#settlesAt = -Infinity;
    this.pinNumber = pin.number;
    this.keys = store.keys(bindingOf(keySpaceOf(lock.replica.address.name, copy), pin), {
      lockDelayMs: () => 1000 * (lock.record?.policy.lockDelaySeconds ?? 0),
      onUnbound: () => {
        this.keys = undefined;
        void this.check();
      },
    });
  }
}
