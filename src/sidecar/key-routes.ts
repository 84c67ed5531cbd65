import type { ServerResponse } from 'node:http';
import * as z from 'zod/mini';
import { KEY_LIMITS, type KeyEvent } from '../protocol/keys.ts';
import { admissionOf } from './admission.ts';
import { cutSocket, onDone, onHangUp } from './hang-up.ts';
import { readName, readQuery, refuseQuery } from './input.ts';
import { sendJson, sendProblem } from './respond.ts';
import type { Exchange, Route } from './route.ts';
import { EventStream } from './stream.ts';

/** A reader is cut off once this many keys have changes that it has yet to read. */
const MAX_UNREAD_KEYS = 2 * KEY_LIMITS.streamed;

const BAD_LIMIT = `must be a whole number from 1 to ${KEY_LIMITS.largestPage}`;

export const pageQuery = z.strictObject({
  limit: z
    .optional(
      z.coerce
        .number(BAD_LIMIT)
        .check(z.int(BAD_LIMIT), z.gte(1, BAD_LIMIT), z.lte(KEY_LIMITS.largestPage, BAD_LIMIT)),
    )
    .check(z.describe(`The most keys on the page. The default is ${KEY_LIMITS.defaultPage}.`)),
  continue: z
    .optional(z.string('must be given once'))
    .check(z.describe("The last page's continue. Unset or empty for the first page.")),
});

/** Sends events as fast as the app reads them. A slow app gets only the newest for each key. */
class KeyStream {
  readonly #response: ServerResponse;
  readonly #stream: EventStream;
  readonly #unread = new Map<string, KeyEvent>();
  /** The newest `synced` or `stale`. It is about the keys before it, and so is sent after them. */
  #status: KeyEvent | undefined;

  constructor(response: ServerResponse) {
    this.#response = response;
    this.#stream = new EventStream(response);
    response.on('drain', () => this.#flush());
  }

  send(event: KeyEvent): void {
    if (event.event === 'key') this.#unread.set(event.keyHash, event);
    else this.#status = event;
    if (this.#unread.size > MAX_UNREAD_KEYS) cutSocket(this.#response.req.socket);
    else this.#flush();
  }

  #flush(): void {
    for (const [keyHash, event] of this.#unread) {
      if (this.#response.writableNeedDrain) return;
      this.#unread.delete(keyHash);
      this.#stream.send(event);
    }
    if (this.#status) this.#stream.send(this.#status);
    this.#status = undefined;
  }
}

async function sendPage(exchange: Exchange): Promise<void> {
  const { engine, request, response } = exchange;
  const name = readName(request);
  const { limit = KEY_LIMITS.defaultPage, continue: cursor } = readQuery(request, pageQuery);
  admissionOf(exchange).read({ name });
  sendJson(response, 200, await engine.keys.page(name, { cursor: cursor || undefined, limit }));
}

function streamKeys(exchange: Exchange): void {
  const { engine, request, response } = exchange;
  const name = readName(request);
  refuseQuery(request);
  onDone(response, admissionOf(exchange).observer());
  let stream: KeyStream | undefined;
  const stop = engine.keys.observe(name, {
    onEvent: (event) => (stream ??= new KeyStream(response)).send(event),
    onRefusal: (error) => sendProblem(response, error),
  });
  onHangUp(response, stop);
}

export const KEY_ROUTES: readonly Route[] = [
  { method: 'get', path: '/v1/locks/:name/keys', handle: sendPage },
  { method: 'get', path: '/v1/locks/:name/keys/events', handle: streamKeys },
];
