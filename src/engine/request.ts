import type { ErrorCode, LockError } from '../protocol/errors.ts';
import type { HoldStreamEvent, Queued, Reason } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import type { Ask } from './ask.ts';
import { Hold } from './hold.ts';
import type { Member } from './owners.ts';
import { type Surroundings, Wait } from './wait.ts';

/** A wait with no limit is told of an outage if it has heard nothing else by then. */
const OUTAGE_NOTICE_MS = 4000;

/** `lost`, `released` and `refused` are last. `timedOut` says that the wait had run out. */
export type RequestEvent =
  | Exclude<HoldStreamEvent, { event: 'ping' | 'timeout' }>
  | { readonly event: 'refused'; readonly error: LockError; readonly timedOut: boolean };

export function isFinal({ event }: RequestEvent): boolean {
  return event === 'lost' || event === 'released' || event === 'refused';
}

export interface Caller {
  /**
   * A `stream` hears every event, and the hold ends with the last stream. A `reply` hears one, and
   * the hold then stays until it is released. A `standing` caller's windows are empty.
   */
  readonly kind: 'stream' | 'reply' | 'standing';
  /** When its request arrived, by the engine's clock: what `validUntilMs` counts from. */
  readonly receivedAt: number;
  /** May be called before the function that was given this caller returns. Must not throw. */
  readonly listener: (event: RequestEvent) => void;
}

export interface Connection {
  /** The app closed it, and so has stopped relying on it. */
  close(): void;
  /** The sidecar closed it. The app may not have noticed, so a hold yields first. */
  cut(): void;
}

export interface Patience {
  /** When to stop waiting. */
  readonly until: number;
  /** It sits out an outage in silence. */
  readonly stoic: boolean;
}

interface Line {
  readonly caller: Caller;
  readonly alarm: Alarm;
  timedOut: boolean;
  told: boolean;
}

export interface RequestOwner {
  /** Called before the callers hear of the grant, and `welcomed` after. */
  granted(hold: Hold): void;
  welcomed(hold: Hold): void;
  /** Called once, before the callers hear of it. */
  over(hold: Hold | undefined): void;
}

/** One wait and the hold that follows it, with the callers who share it by `requestId`. */
export class Request {
  readonly ask: Ask;
  hold: Hold | undefined;
  readonly #surroundings: Surroundings;
  readonly #owner: RequestOwner;
  readonly #wait: Wait;
  readonly #lines = new Set<Line>();
  readonly #signOff: () => void;
  readonly #askedAt: number;
  #queued: Queued | undefined;
  /** Some caller believes that it stands until it is released. */
  #kept = false;
  /** The windows that a cut stream was given stand, whoever closes last. */
  #wasCut = false;
  #started = false;
  #over = false;

  /** Throws if `ask` is invalid. */
  constructor(surroundings: Surroundings, ask: Ask, owner: RequestOwner) {
    this.#surroundings = surroundings;
    this.ask = ask;
    this.#owner = owner;
    this.#askedAt = surroundings.context.clock.now();
    surroundings.owners.check(ask);
    this.#wait = new Wait(surroundings, ask, {
      queued: (queued) => this.#announce(queued),
      gathered: (members) => this.#grant(members),
      failed: (error) => this.fail(error),
    });
    this.#signOff = surroundings.owners.register(ask, () => this.#wait.advance());
  }

  connect(caller: Caller, patience: Patience): Connection {
    const { clock } = this.#surroundings.context;
    const noticeAt =
      patience.until === Infinity && !patience.stoic ? clock.now() + OUTAGE_NOTICE_MS : Infinity;
    const wakeAt = Math.min(patience.until, noticeAt);
    const check = (): void => {
      if (clock.now() < wakeAt) line.alarm.set(wakeAt);
      else if (wakeAt === patience.until) this.#timeOut(line);
      else if (!line.told && this.#wait.outage) this.#refuse(line, this.#wait.outage);
    };
    const line: Line = { caller, alarm: new Alarm(clock, check), timedOut: false, told: false };
    this.#lines.add(line);
    if (this.hold) {
      this.#welcome(line, this.hold);
    } else {
      this.#wait.allowQueueing(true);
      check();
      if (this.#queued) this.#announce(this.#queued);
      if (!this.#started) {
        this.#started = true;
        this.#wait.advance();
      }
    }
    return {
      close: () => this.#hangUp(line),
      cut: () => {
        this.#wasCut ||= this.hold !== undefined && this.#lines.has(line);
        this.#hangUp(line);
      },
    };
  }

  /** Ends the wait for all its callers. */
  fail(error: LockError): void {
    if (this.hold) return;
    const lines = this.#dropLines();
    this.#stopWaiting(error.code);
    for (const { caller } of lines) caller.listener({ event: 'refused', error, timedOut: false });
  }

  #timeOut(line: Line): void {
    line.timedOut = true;
    this.#reviewQueueing();
    this.#wait.decide((error) => this.#refuse(line, error));
  }

  #reviewQueueing(): void {
    this.#wait.allowQueueing(this.#lines.values().some((line) => !line.timedOut));
  }

  #refuse(line: Line, error: LockError): void {
    if (!this.#drop(line)) return;
    if (this.#lines.size === 0) this.#stopWaiting(error.code);
    else this.#reviewQueueing();
    line.caller.listener({ event: 'refused', error, timedOut: line.timedOut });
  }

  #hangUp(line: Line): void {
    if (!this.#drop(line)) return;
    if (this.hold) {
      if (this.#lines.size > 0 || this.#kept) return;
      if (this.#wasCut) this.hold.askToYield('stream-cut');
      else this.hold.abandon();
    } else if (this.#lines.size === 0) {
      this.#stopWaiting('cancelled');
    } else {
      this.#reviewQueueing();
    }
  }

  #announce(queued: Queued): void {
    this.#queued = queued;
    for (const line of this.#lines) {
      if (line.told || line.timedOut) continue;
      line.told = true;
      if (line.caller.kind !== 'reply') line.caller.listener({ event: 'waiting', ...queued });
    }
  }

  #grant(members: Member[]): void {
    const hold = new Hold(this.#surroundings.context, this.ask, members, {
      renewed: () => this.#each((line) => this.#lend(line, hold, 'renewed')),
      yielded: () => this.#each((line) => this.#tellYield(line, hold)),
      ended: (reason) => this.#end(reason),
    });
    this.hold = hold;
    hold.start(this.#askedAt);
    this.#owner.granted(hold);
    this.#each((line) => this.#welcome(line, hold));
    this.#owner.welcomed(hold);
  }

  #welcome(line: Line, hold: Hold): void {
    line.alarm.cancel();
    this.#lend(line, hold, 'granted');
    if (this.#lines.has(line)) this.#tellYield(line, hold);
  }

  #lend(line: Line, hold: Hold, event: 'granted' | 'renewed'): void {
    const { kind, receivedAt, listener } = line.caller;
    const info = hold.lend(receivedAt, kind === 'standing' ? 0 : Infinity);
    if (!info) return;
    if (kind === 'reply') {
      this.#kept = true;
      this.#drop(line);
    }
    listener({ event, ...info });
  }

  #tellYield({ caller }: Line, { yielding }: Hold): void {
    if (!yielding) return;
    const graceMs = Math.max(
      0,
      Math.round(yielding.endsAt - this.#surroundings.context.clock.now()),
    );
    caller.listener({ event: 'yield', reason: yielding.reason, graceMs });
  }

  #end(reason: Reason): void {
    const lines = this.#dropLines();
    this.#finish();
    const event: RequestEvent =
      reason === 'released' ? { event: reason } : { event: 'lost', reason };
    for (const { caller } of lines) caller.listener(event);
  }

  #stopWaiting(result: ErrorCode | 'cancelled'): void {
    if (this.#over) return;
    this.#wait.cancel();
    this.#finish();
    for (const { name } of this.ask.locks) {
      this.#surroundings.context.emit({ type: 'not-granted', lock: name, result });
    }
  }

  #finish(): void {
    this.#over = true;
    this.#signOff();
    this.#owner.over(this.hold);
  }

  #each(visit: (line: Line) => void): void {
    for (const line of Array.from(this.#lines)) if (this.#lines.has(line)) visit(line);
  }

  #drop(line: Line): boolean {
    line.alarm.cancel();
    return this.#lines.delete(line);
  }

  #dropLines(): Line[] {
    const lines = [...this.#lines];
    for (const line of lines) this.#drop(line);
    return lines;
  }
}
