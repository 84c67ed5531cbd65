import { randomUUID } from 'node:crypto';
import { type IncomingMessage, type Server, type ServerResponse, createServer } from 'node:http';
import type { Engine } from '../../engine/engine.ts';
import { LockError } from '../../protocol/errors.ts';
import { LIMITS } from '../../protocol/limits.ts';
import { refuseBrowsers } from '../../sidecar/guard.ts';
import { sendJson, sendProblem } from '../../sidecar/respond.ts';
import { listen } from '../../telemetry/listen.ts';

async function bodyOf(request: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes <= LIMITS.bodyBytes) chunks.push(chunk);
  }
  if (bytes <= LIMITS.bodyBytes) return Buffer.concat(chunks);
  throw new LockError('too-large', `The body must be at most ${LIMITS.bodyBytes} bytes.`);
}

/** Lets the command read and save its lock's data, at a loopback URL that only it is told. */
export class DataServer {
  readonly #engine: Engine;
  readonly #server: Server;
  #address = '';
  #current: { readonly path: string; readonly holdId: string } | undefined;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#server = createServer((request, response) => {
      this.#answer(request, response).catch((error: unknown) => {
        const refusal =
          error instanceof LockError ? error : new LockError('internal', String(error));
        sendProblem(response, refusal);
      });
    });
  }

  async start(): Promise<void> {
    this.#address = await listen(this.#server, { host: '127.0.0.1', port: 0 });
  }

  /** Returns a new URL for this hold. The URL of an earlier hold stops working. */
  serve(holdId: string): string {
    this.#current = { path: `/${randomUUID()}`, holdId };
    return `http://${this.#address}${this.#current.path}`;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    refuseBrowsers(request.headers);
    const current = this.#current;
    if (!current || request.url?.replace(/\/$/, '') !== current.path) {
      throw new LockError('not-found', 'Call LEASEHOLD_DATA_URL, with nothing added.');
    }
    if (request.method === 'PATCH') {
      const { readDataPatch } = await import('../../sidecar/input.ts');
      const patch = readDataPatch({ body: await bodyOf(request) });
      await this.#engine.hold(current.holdId).patchData(patch);
    } else if (request.method !== 'GET') {
      response.setHeader('allow', 'GET, PATCH');
      throw new LockError(
        'method-not-allowed',
        `This URL takes GET, PATCH, not ${request.method}.`,
      );
    }
    const hold = this.#engine.hold(current.holdId).promiseWindow(this.#engine.clock.now(), 0);
    if (!hold) throw new LockError('lost', 'The hold has ended.');
    sendJson(response, 200, hold.data);
  }
}
