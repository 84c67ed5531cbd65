import { LockError, invalid, lost } from '../protocol/errors.ts';
import { LIMITS } from '../protocol/limits.ts';
import type { Reason } from '../protocol/wire.ts';
import { type Ask, addressId, modeOf } from './ask.ts';
import type { Hold } from './hold.ts';
import { Request } from './request.ts';
import { shuttingDown } from './session.ts';
import type { Surroundings } from './wait.ts';

/** How many ended holds keep their reason. An older one is `unknown`. */
const REMEMBERED_ENDINGS = 10_000;

function modesOf(ask: Ask): string {
  return JSON.stringify(
    ask.locks.map((target) => [addressId(target), modeOf(target)].join()).toSorted(),
  );
}

/** A `requestId` names a request among those for the same locks. */
function repeatId({ requestId, locks, isSet = false }: Ask): string | undefined {
  if (requestId === undefined) return undefined;
  return JSON.stringify([requestId, isSet, locks.map(addressId).toSorted()]);
}

/** All of one participant's waits and holds. */
export class Requests {
  readonly all = new Set<Request>();
  healthy = true;
  draining = false;
  readonly #surroundings: Surroundings;
  readonly #repeatable = new Map<string, Request>();
  readonly #holds = new Map<string, Hold>();
  readonly #endings = new Map<string, Reason>();
  /** Kept, because a new iterator would walk past every deleted ending again. */
  #oldest: MapIterator<string> | undefined;

  constructor(surroundings: Surroundings) {
    this.#surroundings = surroundings;
  }

  /** The request that `ask` repeats, or a new one. Connect to it at once. */
  open(ask: Ask): Request {
    const id = repeatId(ask);
    const earlier = id === undefined ? undefined : this.#repeatable.get(id);
    if (earlier && (!earlier.hold || earlier.hold.remainingMs() > 0)) {
      if (modesOf(earlier.ask) !== modesOf(ask) || earlier.ask.owner !== ask.owner) {
        throw invalid('requestId', 'a request with this id has another mode or owner');
      }
      return earlier;
    }
    if (this.draining) throw shuttingDown();
    if (this.all.size >= LIMITS.requests) {
      const detail = `This sidecar has ${LIMITS.requests} holds and waits. Release some first.`;
      throw new LockError('too-many', detail);
    }
    const request: Request = new Request(this.#surroundings, ask, {
      granted: (hold) => {
        this.#holds.set(hold.id, hold);
      },
      welcomed: (hold) => {
        if (!this.healthy) hold.askToYield('unhealthy');
      },
      over: (hold) => {
        this.all.delete(request);
        if (id !== undefined && this.#repeatable.get(id) === request) this.#repeatable.delete(id);
        if (hold) this.#remember(hold);
      },
    });
    this.all.add(request);
    if (id !== undefined) this.#repeatable.set(id, request);
    return request;
  }

  /** Those that stand at this moment. */
  holds(): Hold[] {
    return [...this.#holds.values()].filter((hold) => hold.remainingMs() > 0);
  }

  /** Throws `lost` unless the hold stands at this moment. */
  hold(id: string): Hold {
    const hold = this.#holds.get(id);
    if (hold && hold.remainingMs() > 0) return hold;
    throw lost(this.#endings.get(id) ?? 'unknown');
  }

  /** Releasing twice is no error. Releasing what was lost is: the app must learn of it. */
  async release(id: string): Promise<void> {
    const hold = this.#holds.get(id);
    await hold?.release();
    const reason = hold?.endReason ?? this.#endings.get(id) ?? 'unknown';
    if (reason !== 'released') throw lost(reason);
  }

  #remember({ id, endReason = 'unknown' }: Hold): void {
    this.#holds.delete(id);
    this.#endings.set(id, endReason);
    if (this.#endings.size <= REMEMBERED_ENDINGS) return;
    this.#oldest ??= this.#endings.keys();
    this.#endings.delete(this.#oldest.next().value ?? '');
  }
}
