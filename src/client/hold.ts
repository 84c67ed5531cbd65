import type { Data, DataPatch, HoldInfo, HoldStreamEvent } from '../protocol/wire.ts';
import { type ErrorDetails, LeaseholdError, hasCode } from './error.ts';
import { type Stream, type Transport, onAbort } from './transport.ts';
import type { Hold, RequestOptions } from './types.ts';

/** The signal comes this much of a window before its end, since a timer is never early. */
const LEAD = { share: 1 / 20, maxMs: 250 };

/** A release that has no answer by then is made by closing the stream. */
const RELEASE_PATIENCE_MS = 3000;

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * A hold on a stream. The stream stays open until `release`, also after a loss: closing it tells
 * the sidecar that the work has stopped, which only the app knows.
 */
class StreamedHold implements Hold {
  readonly id: string;
  readonly lock: string;
  readonly key: string | null;
  readonly mode: Hold['mode'];
  readonly token: string;
  readonly locks: Hold['locks'];
  data: Data;

  readonly #transport: Transport;
  readonly #stream: Stream<HoldStreamEvent>;
  readonly #stop = new AbortController();
  readonly #end = new AbortController();
  readonly signal = this.#stop.signal;
  readonly ended = this.#end.signal;
  #forgetCaller = (): void => undefined;
  #deadline = -Infinity;
  #timer: NodeJS.Timeout | undefined;
  #released: Promise<void> | undefined;

  constructor(transport: Transport, stream: Stream<HoldStreamEvent>, grant: HoldInfo) {
    this.#transport = transport;
    this.#stream = stream;
    this.id = grant.id;
    this.lock = grant.lock;
    this.key = grant.key;
    this.mode = grant.mode;
    this.token = grant.token;
    this.locks = grant.locks;
    this.data = grant.data;
  }

  /** `earlier` is what the stream has said since the grant. */
  async follow(
    earlier: readonly HoldStreamEvent[],
    caller: AbortSignal | undefined,
  ): Promise<void> {
    this.#forgetCaller = onAbort(caller, () => this.#stop.abort(caller?.reason));
    for (const event of earlier) this.#hear(event);
    try {
      for await (const event of this.#stream.events) this.#hear(event);
      this.#lose('disconnected');
    } catch (cause) {
      this.#lose('disconnected', cause);
    }
  }

  readonly remainingMs = (): number =>
    this.ended.aborted ? 0 : Math.max(0, this.#deadline - performance.now());

  readonly setData = async (patch: DataPatch): Promise<Data> => {
    this.data = (await this.#call('PATCH', '/data', patch)).data;
    return this.data;
  };

  readonly renew = async (): Promise<void> => {
    await this.#call('POST', '/renew');
  };

  readonly release = (): Promise<void> => (this.#released ??= this.#release());

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  get #path(): string {
    return `/v1/holds/${encodeURIComponent(this.id)}`;
  }

  #hear(event: HoldStreamEvent): void {
    if (event.event === 'released') {
      if (this.#released) this.#stream.close();
      else this.#lose('released');
    } else if (this.ended.aborted) {
      // A campaign goes on, and what it says now is about another hold.
    } else if (event.event === 'granted' || event.event === 'renewed') {
      this.#extend(this.#stream.sentAt, event);
    } else if (event.event === 'yield') {
      const detail = `Asked to yield ${this.lock} (${event.reason}) within ${event.graceMs} ms.`;
      this.#stop.abort(new LeaseholdError('yield', detail, { reason: event.reason }));
    } else if (event.event === 'lost') {
      this.#lose(event.reason);
    }
  }

  #extend(sentAt: number, { validUntilMs, validForMs }: HoldInfo): void {
    const deadline = sentAt + validUntilMs;
    if (deadline <= this.#deadline || this.ended.aborted) return;
    this.#deadline = deadline;
    clearTimeout(this.#timer);
    const delayMs = this.remainingMs() - Math.min(LEAD.share * validForMs, LEAD.maxMs);
    const expire = (): void => {
      if (this.#deadline === deadline) this.#lose('expired');
    };
    // If this process was the one that stalled, renewals wait to be read: they go first.
    this.#timer = setTimeout(
      () => setImmediate(expire),
      Math.min(Math.max(0, delayMs), MAX_TIMER_MS),
    );
  }

  async #call(method: string, suffix: string, body?: object): Promise<HoldInfo> {
    const sentAt = performance.now();
    try {
      const info = await this.#transport.call<HoldInfo>(
        method,
        this.#path + suffix,
        body,
        this.ended,
      );
      this.#extend(sentAt, info);
      return info;
    } catch (error) {
      if (hasCode(error, 'lost')) this.#lose(error.reason);
      throw error;
    }
  }

  async #release(): Promise<void> {
    const loss: unknown = this.ended.reason;
    const inTime = this.remainingMs() > 0;
    // So that a listener that calls `release` finds this one under way.
    await Promise.resolve();
    this.#finish(new LeaseholdError('released', `${this.lock} was released.`));
    try {
      if (hasCode(loss, 'lost')) throw loss;
      const patience = AbortSignal.timeout(RELEASE_PATIENCE_MS);
      await this.#transport.call('DELETE', this.#path, undefined, patience);
    } catch (error) {
      if (hasCode(error, 'lost')) throw error;
      // With no word from the sidecar, the clock says whether the work ended under the lock.
      if (!inTime) throw this.#lossOf('expired', error);
    } finally {
      this.#stream.close();
    }
  }

  #lossOf(reason: ErrorDetails['reason'], cause?: unknown): LeaseholdError {
    return new LeaseholdError('lost', `Lost ${this.lock} (${reason}).`, { reason, cause });
  }

  #lose(reason: ErrorDetails['reason'], cause?: unknown): void {
    if (!this.ended.aborted) this.#finish(this.#lossOf(reason, cause));
  }

  #finish(why: LeaseholdError): void {
    clearTimeout(this.#timer);
    this.#forgetCaller();
    this.#end.abort(why);
    this.#stop.abort(why);
  }
}

/** Reads up to an event with a window that is still open, and gives all since the grant. */
async function awaitGrant(
  { events, sentAt }: Stream<HoldStreamEvent>,
  onWaiting: RequestOptions['onWaiting'],
): Promise<[HoldInfo, HoldStreamEvent[]]> {
  const earlier: HoldStreamEvent[] = [];
  for (let next = await events.next(); !next.done; next = await events.next()) {
    const event = next.value;
    if (event.event === 'waiting') {
      onWaiting?.(event);
    } else if (event.event === 'granted' || event.event === 'renewed') {
      if (performance.now() < sentAt + event.validUntilMs) return [event, [...earlier, event]];
    } else if (event.event === 'yield') {
      earlier.push(event);
    } else if (event.event === 'timeout') {
      throw new LeaseholdError(event.code, event.detail, event);
    } else if (event.event === 'lost') {
      const detail = event.detail ?? `The hold ended before it could be used (${event.reason}).`;
      throw new LeaseholdError(event.code ?? 'lost', detail, event);
    } else if (event.event === 'released') {
      break;
    }
  }
  throw new LeaseholdError('unavailable', 'The sidecar ended the wait without an answer.');
}

/** Waits on a `hold` or `campaign` route. `options` go in the body, but for the client's own. */
export async function openHold(
  transport: Transport,
  path: string,
  { signal, onWaiting, ...body }: RequestOptions,
): Promise<Hold> {
  const stream = await transport.stream<HoldStreamEvent>('POST', path, body, signal);
  const forget = onAbort(signal, () => stream.close());
  try {
    const [grant, earlier] = await awaitGrant(stream, onWaiting);
    signal?.throwIfAborted();
    const hold = new StreamedHold(transport, stream, grant);
    void hold.follow(earlier, signal);
    return hold;
  } catch (error) {
    stream.close();
    throw signal?.aborted ? signal.reason : error;
  } finally {
    forget();
  }
}
