import type { ErrorCode, LockError } from '../../protocol/errors.ts';
import type { HoldStreamEvent, Queued, Reason } from '../../protocol/wire.ts';
import { Alarm } from '../alarm.ts';
import { LazySet } from '../lazy.ts';
import type { ClaimSpec, DurableGrant } from '../record/claim.ts';
import type { Ask } from './ask.ts';
import { describeDurable } from './durable.ts';
import { Hold, type HoldListener } from './hold.ts';
import type { Member } from './owners.ts';
import { Acquisition } from './acquisition.ts';
import type { Participant } from './participant.ts';
import type { Stream, StreamUser } from './streams.ts';

/**
 * A wait with no time limit is refused after this long if the store is unreachable and the caller
 * hasn't been queued yet.
 */
const OUTAGE_NOTICE_MS = 4000;

/**
 * The events of a request. Nothing follows `lost`, `released` or `refused`. `timedOut` says that
 * the wait had run out.
 */
export type RequestEvent =
  | Exclude<HoldStreamEvent, { event: 'ping' | 'timeout' }>
  | { readonly event: 'refused'; readonly error: LockError; readonly timedOut: boolean };

export function isFinal({ event }: RequestEvent): boolean {
  return event === 'lost' || event === 'released' || event === 'refused';
}

export interface Caller {
  /**
   * A `stream` caller gets every event, and the hold ends when the last stream closes. A `reply`
   * caller gets one event, and the hold then stays until it is released. A `standing` caller gets
   * events but is promised no time, because its app gets its windows by polling.
   */
  readonly kind: 'stream' | 'reply' | 'standing';
  /** When the caller's request arrived, by the engine's clock. `validUntilMs` counts from here. */
  readonly receivedAt: number;
  /** Given if the app shows that it is alive. `validUntilMs` then counts from its `base`. */
  readonly stream?: Stream | undefined;
  /** May be called before the function that was given this caller returns. Must not throw. */
  readonly listener: (event: RequestEvent) => void;
}

export interface Connection {
  /** The app closed the connection, and so has stopped relying on the hold. */
  close(): void;
  /** The sidecar closed the connection. The app may not have noticed, so a hold yields first. */
  cut(): void;
}

export interface WaitLimit {
  /** When to stop waiting. */
  readonly until: number;
  /** A wait with no limit is refused in an outage, unless this is set. */
  readonly outlastsOutage: boolean;
}

/** One caller of a request. */
interface Attachment {
  readonly caller: Caller;
  readonly alarm: Alarm;
  timedOut: boolean;
  told: boolean;
}

export interface RequestOwner {
  /** Called before the callers hear of the grant, and `delivered` after. */
  granted(request: Request, hold: Hold): void;
  delivered(request: Request): void;
  /** Called once when the request has ended, before the callers hear of that. */
  over(request: Request): void;
}

/** One wait and the hold that follows it, with the callers who share it by `requestId`. */
export class Request implements HoldListener {
  readonly ask: Ask;
  hold: Hold | undefined;
  readonly #participant: Participant;
  readonly #owner: RequestOwner;
  /** It is dropped with the grant, to keep a hold small. */
  #acquisition: Acquisition | undefined;
  readonly #attachments = new LazySet<Attachment>();
  readonly #unregister: () => void;
  readonly #askedAt: number;
  #queued: Queued | undefined;
  /** A `reply` caller was given the hold, so it must outlast the streams until it is released. */
  #kept = false;
  /**
   * The sidecar cut one of the streams. That app may still rely on its windows, so the hold must
   * yield and not end at once, even if the last stream is closed by its app.
   */
  #wasCut = false;
  #started = false;
  #over = false;

  /** Throws if `ask` is invalid. */
  constructor(participant: Participant, ask: Ask, owner: RequestOwner) {
    this.#participant = participant;
    this.ask = ask;
    this.#owner = owner;
    this.#askedAt = participant.context.clock.now();
    participant.owners.check(ask);
    this.#acquisition = new Acquisition(participant, ask, {
      queued: (queued) => this.#announce(queued),
      acquired: (members) => this.#grant(members),
      acquiredDurable: (spec, grant) => this.#grantDurable(spec, grant),
      failed: (error) => this.fail(error),
    });
    this.#unregister = participant.owners.register(ask, () => this.#acquisition?.advance());
  }

  connect(caller: Caller, limit: WaitLimit): Connection {
    const { clock } = this.#participant.context;
    const noticeAt =
      limit.until === Infinity && !limit.outlastsOutage ? clock.now() + OUTAGE_NOTICE_MS : Infinity;
    const wakeAt = Math.min(limit.until, noticeAt);
    const check = (): void => {
      if (clock.now() < wakeAt) attachment.alarm.set(wakeAt);
      else if (wakeAt === limit.until) this.#timeOut(attachment);
      else if (!attachment.told && this.#acquisition?.outage)
        this.#refuse(attachment, this.#acquisition.outage);
    };
    const attachment: Attachment = {
      caller,
      alarm: new Alarm(clock, check),
      timedOut: false,
      told: false,
    };
    this.#attachments.add(attachment);
    if (caller.stream) caller.stream.user = this.#streamUser(attachment);
    if (this.hold) {
      this.#tellGrant(attachment, this.hold);
    } else {
      this.#acquisition?.allowQueueing(true);
      this.#reviewSilence();
      check();
      if (this.#queued) this.#announce(this.#queued);
      if (!this.#started) {
        this.#started = true;
        this.#acquisition?.advance();
      }
    }
    return {
      close: () => this.#hangUp(attachment),
      cut: () => {
        this.#wasCut ||= this.hold !== undefined && this.#attachments.has(attachment);
        this.#hangUp(attachment);
      },
    };
  }

  /** Ends the wait for all its callers. */
  fail(error: LockError): void {
    if (this.hold) return;
    const attachments = this.#detachAll();
    this.#stopWaiting(error.code);
    for (const { caller } of attachments)
      caller.listener({ event: 'refused', error, timedOut: false });
  }

  renewed(hold: Hold): void {
    this.#each((attachment) => this.#tellWindow(attachment, hold, 'renewed'));
  }

  yielded(hold: Hold): void {
    this.#each((attachment) => this.#tellYield(attachment, hold));
  }

  ended(reason: Reason): void {
    const attachments = this.#detachAll();
    this.#finish();
    const event: RequestEvent =
      reason === 'released' ? { event: reason } : { event: 'lost', reason };
    for (const { caller } of attachments) caller.listener(event);
  }

  #streamUser(attachment: Attachment): StreamUser {
    return {
      leaseMs: () => this.hold?.leaseMs ?? this.#acquisition?.leaseMs,
      silenceChanged: () => this.#reviewSilence(),
      resendWindow: () => this.hold && this.#tellWindow(attachment, this.hold, 'renewed'),
    };
  }

  /** One caller who may be alive is enough to keep the wait or the hold for all of them. */
  #reviewSilence(): void {
    if (this.#attachments.size === 0) return;
    const silent = !this.#kept && [...this.#attachments].every((a) => a.caller.stream?.silent);
    if (!this.hold) {
      if (silent) this.#queued = undefined;
      this.#acquisition?.setPaused(silent);
    } else if (silent) {
      this.hold.lose(this.hold.endReason ?? 'unresponsive');
    }
  }

  #timeOut(attachment: Attachment): void {
    attachment.timedOut = true;
    this.#reviewQueueing();
    this.#acquisition?.decide((error) => this.#refuse(attachment, error));
  }

  #reviewQueueing(): void {
    this.#acquisition?.allowQueueing(
      [...this.#attachments].some((attachment) => !attachment.timedOut),
    );
  }

  #refuse(attachment: Attachment, error: LockError): void {
    if (!this.#drop(attachment)) return;
    if (this.#attachments.size === 0) this.#stopWaiting(error.code);
    else this.#reviewQueueing();
    attachment.caller.listener({ event: 'refused', error, timedOut: attachment.timedOut });
    this.#reviewSilence();
  }

  #hangUp(attachment: Attachment): void {
    if (!this.#drop(attachment)) return;
    if (this.#attachments.size > 0) {
      if (!this.hold) this.#reviewQueueing();
      this.#reviewSilence();
    } else if (!this.hold) {
      this.#stopWaiting('cancelled');
    } else if (!this.#kept) {
      if (this.#wasCut) this.hold.askToYield('stream-cut');
      else this.hold.abandon(attachment.caller.stream?.keepAlive);
    }
  }

  #announce(queued: Queued): void {
    this.#queued = queued;
    for (const attachment of this.#attachments) {
      if (attachment.timedOut) continue;
      attachment.caller.stream?.schedule();
      if (attachment.told) continue;
      attachment.told = true;
      if (attachment.caller.kind !== 'reply')
        attachment.caller.listener({ event: 'waiting', ...queued });
    }
  }

  #grant(members: Member[]): void {
    const hold = new Hold(this.#participant.context, this.ask, members, this);
    this.hold = hold;
    this.#acquisition = undefined;
    hold.start(this.#askedAt);
    this.#owner.granted(this, hold);
    this.#each((attachment) => this.#tellGrant(attachment, hold));
    this.#owner.delivered(this);
  }

  #grantDurable(spec: ClaimSpec, grant: DurableGrant): void {
    const { clock, emit } = this.#participant.context;
    const attachments = this.#detachAll();
    this.#finish();
    const waitedMs = clock.now() - this.#askedAt;
    emit({ type: 'granted', lock: spec.name, token: grant.holder.token, waitedMs });
    for (const { caller } of attachments) {
      const info = describeDurable(spec, grant, clock.now(), caller.receivedAt);
      caller.listener({ event: 'granted', ...info });
    }
  }

  #tellGrant(attachment: Attachment, hold: Hold): void {
    attachment.alarm.cancel();
    attachment.caller.stream?.schedule();
    this.#tellWindow(attachment, hold, 'granted');
    if (this.#attachments.has(attachment)) this.#tellYield(attachment, hold);
  }

  #tellWindow(attachment: Attachment, hold: Hold, event: 'granted' | 'renewed'): void {
    const { kind, receivedAt, stream, listener } = attachment.caller;
    const info = hold.promiseWindow(stream?.base ?? receivedAt, kind === 'standing' ? 0 : Infinity);
    if (!info) return;
    if (kind === 'reply') {
      this.#kept = true;
      this.#drop(attachment);
    }
    listener({ event, ...info });
  }

  #tellYield({ caller }: Attachment, { yielding }: Hold): void {
    if (!yielding) return;
    const graceMs = Math.max(
      0,
      Math.round(yielding.endsAt - this.#participant.context.clock.now()),
    );
    caller.listener({ event: 'yield', reason: yielding.reason, graceMs, detail: yielding.detail });
  }

  #stopWaiting(result: ErrorCode | 'cancelled'): void {
    if (this.#over) return;
    this.#acquisition?.cancel();
    this.#finish();
    for (const { name } of this.ask.locks) {
      this.#participant.context.emit({ type: 'not-granted', lock: name, result });
    }
  }

  #finish(): void {
    this.#over = true;
    this.#unregister();
    this.#owner.over(this);
  }

  #each(visit: (attachment: Attachment) => void): void {
    for (const attachment of [...this.#attachments.values()])
      if (this.#attachments.has(attachment)) visit(attachment);
  }

  #drop(attachment: Attachment): boolean {
    if (!this.#attachments.delete(attachment)) return false;
    attachment.alarm.cancel();
    if (attachment.caller.stream) attachment.caller.stream.user = undefined;
    return true;
  }

  #detachAll(): Attachment[] {
    const attachments = [...this.#attachments];
    for (const attachment of attachments) this.#drop(attachment);
    return attachments;
  }
}
