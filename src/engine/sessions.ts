import { LockError } from '../protocol/errors.ts';
import type { Context } from './context.ts';
import { lockGovernor } from './governor.ts';
import { KeyGate } from './key-gate.ts';
import type { OutsideStore } from './outside-store.ts';
import { Session } from './session.ts';
import type { Address, Store } from './store.ts';

export interface Stores {
  readonly locks: Store;
  /** By the name that a policy's `keys.store` gives. */
  readonly keys: ReadonlyMap<string, Store | OutsideStore>;
}

/** At most one session for each record: a second would take the first one's entries for orphans. */
export class Sessions {
  readonly #context: Context;
  readonly #stores: Stores;
  readonly #requireDeclared: boolean;
  readonly #locks = new Map<string, Session>();
  readonly #gates = new Map<string, KeyGate>();

  constructor(context: Context, stores: Stores, requireDeclared: boolean) {
    this.#context = context;
    this.#stores = stores;
    this.#requireDeclared = requireDeclared;
  }

  /** Use it before the stack unwinds: a session that nobody uses closes. */
  lock(name: string): Session {
    let session = this.#locks.get(name);
    if (!session) {
      const governor = lockGovernor(name, this.#requireDeclared);
      session = new Session(this.#context, this.#stores.locks, { name }, governor, () =>
        this.#locks.delete(name),
      );
      this.#locks.set(name, session);
    }
    return session;
  }

  /** Calls `use` once, perhaps at once. A key's store is known only when its lock has been read. */
  open({ name, key }: Address, use: (session: Session | LockError) => void): void {
    if (key === undefined) {
      use(this.lock(name));
      return;
    }
    let gate = this.#gates.get(name);
    if (!gate) {
      gate = new KeyGate(this.#context, this.lock(name), this.#stores, () =>
        this.#gates.delete(name),
      );
      this.#gates.set(name, gate);
    }
    gate.open(key, use);
  }

  /** The session, with a view that is no older than this call. */
  confirmed(address: Address): Promise<Session> {
    return new Promise((resolve, reject) => {
      this.open(address, (session) => {
        if (session instanceof LockError) reject(session);
        else session.confirm().then(() => resolve(session), reject);
      });
    });
  }

  all(): Session[] {
    const keys = [...this.#gates.values()].flatMap((gate) => gate.sessions);
    return [...this.#locks.values(), ...keys];
  }

  close(): void {
    for (const gate of this.#gates.values()) gate.close();
    for (const session of this.#locks.values()) session.close();
  }
}
