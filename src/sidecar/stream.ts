import type { ServerResponse } from 'node:http';
import type { RequestEvent } from '../engine/request.ts';
import { PING_INTERVAL_MS } from '../protocol/limits.ts';
import type { HoldStreamEvent, StateStreamEvent } from '../protocol/wire.ts';
import { cutSocket, onHangUp } from './hang-up.ts';
import { sendProblem } from './respond.ts';

/** A reader that is this far behind, beyond what the kernel holds, is cut off. */
const MAX_BACKLOG_BYTES = 256 * 1024;

type StreamEvent = HoldStreamEvent | StateStreamEvent;

/** `validForMs` is what is left when the event is written. */
function aged(event: StreamEvent, byMs: number): StreamEvent {
  if (event.event !== 'renewed') return event;
  return { ...event, validForMs: Math.max(0, Math.floor(event.validForMs - byMs)) };
}

/** One JSON object a line. The status line waits for the first, so that an error can replace it. */
export class EventStream {
  readonly #response: ServerResponse;
  readonly #ping: NodeJS.Timeout;
  /** The newest of the events that a later one makes needless, kept back from a slow reader. */
  #withheld: StreamEvent | undefined;
  #withheldAt = 0;

  constructor(response: ServerResponse) {
    this.#response = response;
    this.#ping = setInterval(() => this.#sendPing(), PING_INTERVAL_MS);
    response.on('drain', () => this.#catchUp());
    onHangUp(response, () => clearInterval(this.#ping));
  }

  send(event: StreamEvent): void {
    const replaceable = event.event === 'renewed' || event.event === 'state';
    if (replaceable && this.#response.writableNeedDrain) {
      this.#withheld = event;
      this.#withheldAt = performance.now();
      return;
    }
    if (replaceable) this.#withheld = undefined;
    else this.#catchUp();
    this.#write(event);
  }

  /** Passes on an event of the engine's, and ends the stream if it is the `last`. */
  relay(event: RequestEvent, last: boolean): void {
    if (event.event !== 'refused') {
      this.send(event);
    } else if (!this.#response.headersSent) {
      sendProblem(this.#response, event.error);
    } else {
      const { code, message: detail, fields } = event.error;
      this.send(
        event.timedOut
          ? { event: 'timeout', code, detail, holders: fields.holders }
          : { event: 'lost', reason: fields.reason ?? 'unknown', code, detail },
      );
    }
    if (last) this.end();
  }

  end(): void {
    this.abandon();
    this.#catchUp();
    this.#response.end();
  }

  /** Leaves the response to someone else, such as the error handler. */
  abandon(): void {
    clearInterval(this.#ping);
  }

  #sendPing(): void {
    if (!this.#response.writableNeedDrain) this.#write({ event: 'ping' });
  }

  #catchUp(): void {
    const event = this.#withheld;
    this.#withheld = undefined;
    if (event) this.#write(aged(event, performance.now() - this.#withheldAt));
  }

  #write(event: StreamEvent): void {
    const response = this.#response;
    if (response.writableEnded || response.destroyed) return;
    if (!response.headersSent) {
      response.writeHead(200, {
        'content-type': 'application/x-ndjson',
        'cache-control': 'no-store',
      });
    }
    response.write(`${JSON.stringify(event)}\n`);
    this.#ping.refresh();
    if (response.writableLength > MAX_BACKLOG_BYTES) cutSocket(response.req.socket);
  }
}

/** Gives `start` a stream. If it throws, the response is left untouched for the error. */
export function withStream<T>(response: ServerResponse, start: (stream: EventStream) => T): T {
  const stream = new EventStream(response);
  try {
    return start(stream);
  } catch (error) {
    stream.abandon();
    throw error;
  }
}
