import { describeHolders } from '../lock/describe.ts';
import { LockError } from '../protocol/errors.ts';
import { Alarm } from './alarm.ts';
import type { Terms } from './ask.ts';
import type { Hold } from './hold.ts';
import {
  type Caller,
  type Connection,
  type Request,
  type RequestEvent,
  isFinal,
} from './request.ts';
import type { Requests } from './requests.ts';
import { shuttingDown } from './session.ts';
import type { Surroundings } from './wait.ts';

/** How soon a candidate that was turned away, as by RBAC, asks again. */
const RETRY_MS = 2000;

/** A campaign's events go on after `lost` and `released`, until one comes with `last`. */
export type CampaignListener = (event: RequestEvent, last: boolean) => void;

export interface Campaigner extends Omit<Caller, 'kind' | 'listener'> {
  readonly kind: 'stream' | 'standing';
  readonly listener: CampaignListener;
  /** Even a refusal of its first request is tried again: there is nobody to tell. */
  readonly persistent?: boolean;
}

interface Seat {
  readonly campaigner: Campaigner;
  readonly waitMs: number;
  connection: Connection | undefined;
  /** `new` until its first event. */
  state: 'new' | 'waiting' | 'leading';
  waitingSince: number;
}

/** A standing request for one lock: whenever its hold ends, it queues again. */
export class Candidacy {
  readonly name: string;
  readonly terms: Terms;
  readonly standing: boolean;
  readonly #surroundings: Surroundings;
  readonly #requests: Requests;
  readonly #onEnd: () => void;
  readonly #seats = new Set<Seat>();
  readonly #retry: Alarm;
  #request: Request | undefined;
  #lastTrouble = '';
  #leaving = false;

  constructor(
    surroundings: Surroundings,
    requests: Requests,
    candidate: { readonly name: string; readonly terms: Terms; readonly standing: boolean },
    onEnd: () => void,
  ) {
    this.#surroundings = surroundings;
    this.#requests = requests;
    this.name = candidate.name;
    this.terms = candidate.terms;
    this.standing = candidate.standing;
    this.#onEnd = onEnd;
    this.#retry = new Alarm(surroundings.context.clock, () => this.review());
  }

  /** Its hold, if it leads at this moment. */
  get hold(): Hold | undefined {
    const hold = this.#request?.hold;
    return hold && hold.remainingMs() > 0 ? hold : undefined;
  }

  join(campaigner: Campaigner, waitSeconds = Infinity): Connection {
    const seat: Seat = {
      campaigner,
      waitMs: 1000 * waitSeconds,
      connection: undefined,
      state: 'new',
      waitingSince: campaigner.receivedAt,
    };
    this.#seats.add(seat);
    this.review();
    const hangUp = (how: keyof Connection): void => {
      if (this.#unseat(seat)) seat.connection?.[how]();
    };
    return { close: () => hangUp('close'), cut: () => hangUp('cut') };
  }

  /** Resigns if it leads, and asks no more. */
  async leave(): Promise<void> {
    this.#leaving = true;
    const released = this.hold?.release();
    for (const seat of this.#seats) this.#dismiss(seat, { event: 'released' });
    await released;
  }

  /** Queues, or leaves the queue, as the app's health and the sidecar's state require. */
  review(): void {
    if (this.#leaving) return;
    const leads = this.hold !== undefined;
    for (const seat of Array.from(this.#seats)) {
      if (!this.#seats.has(seat)) continue;
      if (!leads && this.#requests.draining) {
        this.#dismiss(seat, { event: 'refused', error: shuttingDown(), timedOut: false });
      } else if (!leads && !this.#requests.healthy) {
        this.#standAside(seat);
      } else if (!seat.connection) {
        this.#connect(seat);
      }
    }
  }

  #standAside(seat: Seat): void {
    seat.connection?.close();
    seat.connection = undefined;
    if (seat.state !== 'waiting') this.#tellWaiting(seat);
    const until = seat.waitingSince + seat.waitMs;
    if (this.#surroundings.context.clock.now() < until) {
      if (this.#seats.has(seat)) this.#retry.setNoLaterThan(until);
      return;
    }
    const detail = `The app is unhealthy, and so is no candidate for "${this.name}".`;
    const error = new LockError('unavailable', detail, { reason: 'unhealthy' });
    this.#dismiss(seat, { event: 'refused', error, timedOut: true });
  }

  #connect(seat: Seat): void {
    const { kind, receivedAt } = seat.campaigner;
    try {
      if (!this.#request || !this.#requests.all.has(this.#request)) {
        const { ttlSeconds, owner, priority, value } = this.terms;
        const locks = [{ name: this.name }];
        const ask = { ttlSeconds, owner, priority, value, locks, graceless: this.standing };
        this.#request = this.#requests.open(ask);
      }
    } catch (error) {
      if (!(error instanceof LockError)) throw error;
      this.#hear(seat, { event: 'refused', error, timedOut: false });
      return;
    }
    let open = true;
    const listener = (event: RequestEvent): void => {
      open &&= !isFinal(event);
      this.#hear(seat, event);
    };
    const patience = { until: seat.waitingSince + seat.waitMs, stoic: true };
    const connection = this.#request.connect({ kind, receivedAt, listener }, patience);
    if (open && this.#seats.has(seat)) seat.connection = connection;
    else if (open) connection.close();
  }

  #hear(seat: Seat, event: RequestEvent): void {
    if (!this.#seats.has(seat)) return;
    const { listener, persistent } = seat.campaigner;
    if (isFinal(event)) seat.connection = undefined;
    if (event.event === 'refused') {
      const last =
        event.timedOut || this.#requests.draining || (seat.state === 'new' && !persistent);
      if (last) this.#dismiss(seat, event);
      else this.#tryLater(event.error);
    } else if (!isFinal(event)) {
      const repeated = event.event === 'waiting' && seat.state === 'waiting';
      seat.state = event.event === 'waiting' ? 'waiting' : 'leading';
      if (!repeated) listener(event, false);
    } else if (this.#leaving || this.#requests.draining) {
      this.#dismiss(seat, event);
    } else {
      listener(event, false);
      seat.waitingSince = this.#surroundings.context.clock.now();
      if (this.#seats.has(seat)) this.#tellWaiting(seat);
      // Not at once: the other seats have yet to hear how the hold ended.
      void Promise.resolve().then(() => this.review());
    }
  }

  #tellWaiting(seat: Seat): void {
    const { record } = this.#surroundings.sessions.lock(this.name);
    const position = (record?.state.waiters.length ?? 0) + 1;
    const ended = this.#request?.hold?.token;
    const holders = record
      ? describeHolders(record).filter(({ token }) => !token || token !== ended)
      : [];
    seat.state = 'waiting';
    seat.campaigner.listener({ event: 'waiting', position, holders, recorded: false }, false);
  }

  #tryLater({ message }: LockError): void {
    const { clock, emit } = this.#surroundings.context;
    if (message !== this.#lastTrouble) emit({ type: 'trouble', lock: this.name, detail: message });
    this.#lastTrouble = message;
    this.#retry.setNoLaterThan(clock.now() + RETRY_MS);
  }

  #dismiss(seat: Seat, event: RequestEvent): void {
    if (!this.#unseat(seat)) return;
    seat.connection?.close();
    seat.campaigner.listener(event, true);
  }

  #unseat(seat: Seat): boolean {
    if (!this.#seats.delete(seat)) return false;
    if (this.#seats.size === 0) {
      this.#leaving = true;
      this.#retry.cancel();
      this.#onEnd();
    }
    return true;
  }
}
