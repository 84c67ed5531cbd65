import { LockError } from '../../protocol/errors.ts';
import { Alarm } from '../alarm.ts';
import { DEFAULT_TIMING, toLockError } from '../record/retry.ts';
import type { Context } from '../context.ts';
import type { Identity, OutsideStore } from './outside-store.ts';
import {
  StorePause,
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
import type { RecordDriver } from '../record/driver.ts';
import type { Failure, Present, Store } from '../store.ts';

/** For this long after a failed check, requests get the same refusal without a new check. */
const REFUSAL_MS = 200;

const CALL = { timeoutMs: DEFAULT_TIMING.timeoutMs };

export interface PinningParts {
  readonly context: Context;
  readonly lock: RecordDriver;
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
 * Checks and activates a lock's outside store. One `Pinning` lasts for as long as the lock's record
 * shows the same pin, or none.
 *
 * A key's window ends at most `2D/3` after the last read of the lock that showed its pin, where `D`
 * is the lease duration. So a process that has seen a new pin for `D` knows that all earlier
 * windows have ended. It then activates the pin in the store, which serves nobody before that.
 */
export class Pinning {
  /** The keys, while the store is known to be the pinned one. */
  keys: Store | undefined;
  /** The number of the pin that `keys` were opened under. */
  pinNumber: string | undefined;
  /** Why the last check didn't open `keys`. */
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

  /** Until then a check or an activation is pending, so the gate must stay open even if unused. */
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
      context.emit({ type: 'trouble', lock: lock.cache.address.name, detail: error.message });
    }
    this.refusal = error;
  }

  async #bind(): Promise<void> {
    const { lock, store, storeName } = this.#parts;
    // The lock's copy is taken before the store is asked. If the store changes and somebody pins it
    // meanwhile, our outdated pin then loses its compare-and-swap.
    const { copy, address } = lock.cache;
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
      // Somebody may just have moved the pin to this server. A new read would show that, and close
      // this `Pinning`.
      await lock.confirm();
      throw wrongStore(address.name, storeName, 'id');
    }
    if (!pin || verdict === 'replace') await this.#replace(copy, identity);
    else if (verdict === 'active' || (await this.#activate(copy, pin))) this.#open(copy, pin);
  }

  async #identify(copy: Present): Promise<Identity> {
    const { lock, store } = this.#parts;
    const space = keySpaceOf(lock.cache.address.name, copy);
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
    const outcome = await locks.write(lock.cache.address, copy, document, CALL);
    if (outcome.kind === 'failed') throw toLockError(outcome);
    await lock.confirm();
  }

  async #activate(copy: Present, pin: Pin): Promise<boolean> {
    const { context, lock, store, storeName } = this.#parts;
    const { name } = lock.cache.address;
    this.#settlesAt = this.#seenAt + pin.waitMs;
    if (context.clock.now() < this.#settlesAt) {
      this.#alarm.set(this.#settlesAt);
      throw new StorePause(name, storeName, pin);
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
    this.keys = store.keys(bindingOf(keySpaceOf(lock.cache.address.name, copy), pin), {
      lockDelayMs: () => 1000 * (lock.record?.policy.lockDelaySeconds ?? 0),
      onUnbound: () => {
        this.keys = undefined;
        void this.check();
      },
    });
  }
}
