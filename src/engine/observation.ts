import type { LockInfo } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import type { Clock } from './clock.ts';
import { type Session, shuttingDown } from './session.ts';
import type { Address } from './store.ts';
import type { Sessions } from './sessions.ts';
import { lockInfo } from './views.ts';

/** How soon an observer whose key has moved out of reach looks for it again. */
const REOPEN_MS = 1000;

export type StateListener = (info: LockInfo, stale: boolean) => void;

/** The state that `session` shows. Throws if there is none to show. */
export function stateOf(session: Session): LockInfo {
  const info = lockInfo(session);
  if (!info || session.refusal?.code === 'not-declared') throw session.refusal ?? shuttingDown();
  return info;
}

/** Tells one listener each change of a lock's state. It follows a key into another store. */
export class Observation {
  readonly #clock: Clock;
  readonly #sessions: Sessions;
  readonly #address: Address;
  readonly #listener: StateListener;
  readonly #reopen: Alarm;
  #info: LockInfo | undefined;
  #told = '';
  #detach: (() => void) | undefined;
  #stopped = false;

  constructor(clock: Clock, sessions: Sessions, address: Address, listener: StateListener) {
    this.#clock = clock;
    this.#sessions = sessions;
    this.#address = address;
    this.#listener = listener;
    this.#reopen = new Alarm(clock, () => void this.start().catch(() => this.#reopenLater()));
  }

  /** Rejects, and tells nothing, if the state can't be read. */
  async start(): Promise<void> {
    const session = await this.#sessions.confirmed(this.#address);
    if (this.#stopped) return;
    this.#info = stateOf(session);
    this.#detach = session.observe(() => this.#tell(session));
    this.#tell(session);
  }

  stop(): void {
    this.#stopped = true;
    this.#reopen.cancel();
    this.#detach?.();
  }

  #tell(session: Session): void {
    const current = session.closed ? undefined : lockInfo(session);
    const stale = !current || (session.outage !== undefined && !session.fresh);
    const info = (this.#info = current ?? this.#info);
    const text = JSON.stringify([info, stale]);
    const isNews = text !== this.#told;
    this.#told = text;
    if (session.closed) this.#reopenLater();
    if (info && isNews) this.#listener(info, stale);
  }

  #reopenLater(): void {
    if (!this.#stopped) this.#reopen.set(this.#clock.now() + REOPEN_MS);
  }
}
