import http from 'node:http';
import https from 'node:https';
import { type Connection, CredentialCache, type Credentials, messageOf } from './credentials.ts';
import { type KubeFailure, noAnswer, refusal } from './failure.ts';
import { Pool } from './pool.ts';
import { type Query, type Target, pathOf } from './resources.ts';

const METHOD = {
  get: 'GET',
  list: 'GET',
  watch: 'GET',
  create: 'POST',
  update: 'PUT',
  patch: 'PATCH',
  delete: 'DELETE',
} as const;

/** As RBAC names them. */
export type Verb = keyof typeof METHOD;

export type Reply<T> = { readonly ok: true; readonly body: T } | KubeFailure;

export interface Request {
  /** Sent as JSON; for `patch`, as a JSON merge patch. */
  readonly body?: unknown;
  readonly query?: Query;
  readonly accept?: string | undefined;
  /** For the whole call, credentials and connecting included; for a stream, until it starts. */
  readonly timeoutMs?: number;
}

export interface ClientOptions {
  /** Told of every call. `code` is the HTTP status, `timeout` or `error`. */
  readonly onCall?: ((verb: Verb, code: string, seconds: number) => void) | undefined;
}

/** Also the name that the API server records as the writer of a field. */
export const USER_AGENT = 'leasehold';

const DEFAULT_TIMEOUT_MS = 10_000;

/** Calls one API server over kept-alive HTTP/1.1. No method rejects: a failure is a result. */
export class KubeClient {
  readonly #connection: Connection;
  readonly #credentials: CredentialCache;
  readonly #onCall: ClientOptions['onCall'];
  readonly #send: typeof http.request;
  readonly #hostname: string;
  readonly #pathPrefix: string;
  readonly #inFlight = new Set<() => void>();
  #nextTimeout = new AbortController();
  #pool: Pool | undefined;
  #closed = false;

  constructor(connection: Connection, options: ClientOptions = {}) {
    const { protocol, hostname, pathname } = connection.server;
    this.#connection = connection;
    this.#credentials = new CredentialCache(connection);
    this.#onCall = options.onCall;
    this.#send = protocol === 'https:' ? https.request : http.request;
    this.#hostname = hostname.replaceAll(/^\[|\]$/g, '');
    this.#pathPrefix = pathname.replace(/\/+$/, '');
  }

  /** The API server's address, for messages. */
  get server(): string {
    return this.#connection.server.origin;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Aborts when a call next goes unanswered, a sign that open connections have gone silent. */
  get nextTimeout(): AbortSignal {
    return this.#nextTimeout.signal;
  }

  call<T>(verb: Exclude<Verb, 'watch'>, target: Target, request: Request = {}): Promise<Reply<T>> {
    return this.#exchange(verb, target, pathOf(target, request.query), request);
  }

  /** Reads a path that is no resource, such as `/version`. */
  getPath<T>(path: string, request: Request = {}): Promise<Reply<T>> {
    const target = { resource: { group: '', version: '', plural: path } };
    return this.#exchange('get', target, path, request);
  }

  /** Starts a watch on a connection of its own. The caller reads the stream, and destroys it. */
  stream(target: Target, request: Request): Promise<Reply<http.IncomingMessage>> {
    return this.#exchange('watch', target, pathOf(target, request.query), request);
  }

  /** Fails the calls in flight and closes their connections. Watches are closed by their owners. */
  close(): void {
    this.#closed = true;
    for (const abort of this.#inFlight) abort();
    this.#pool?.retire();
  }

  #poolFor(credentials: Credentials): Pool {
    if (this.#pool?.serves(credentials)) return this.#pool;
    this.#pool?.retire();
    this.#pool = new Pool(this.#connection, credentials);
    return this.#pool;
  }

  /** What silenced one connection may have silenced the idle ones, so none is used again. */
  #distrust(pool: Pool | undefined): void {
    pool?.retire();
    if (this.#pool === pool) this.#pool = undefined;
  }

  #exchange<T>(verb: Verb, target: Target, path: string, request: Request): Promise<Reply<T>> {
    if (this.#closed) return Promise.resolve(noAnswer('the connection to the cluster was closed'));
    const startedAt = performance.now();
    const timeoutMs = Math.ceil(request.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    const payload = request.body === undefined ? undefined : JSON.stringify(request.body);

    return new Promise((resolve) => {
      let outgoing: http.ClientRequest | undefined;
      let pool: Pool | undefined;
      let retried = false;

      const settle = (reply: Reply<T>, code: string): void => {
        if (!this.#inFlight.delete(abort)) return;
        clearTimeout(timer);
        resolve(reply);
        this.#onCall?.(verb, code, (performance.now() - startedAt) / 1000);
      };
      const giveUp = (message: string, code = 'error'): void => {
        if (!this.#inFlight.has(abort)) return;
        settle(noAnswer(message), code);
        outgoing?.destroy();
        this.#distrust(pool);
      };
      const abort = (): void => giveUp('the connection to the cluster was closed');
      const broke = (error: unknown): void =>
        giveUp(`cannot reach the API server at ${this.server}: ${messageOf(error)}`);
      const timer = setTimeout(() => {
        const late = outgoing ? `the API server at ${this.server}` : 'the source of credentials';
        giveUp(`${late} did not answer within ${timeoutMs} ms`, 'timeout');
        this.#nextTimeout.abort();
        this.#nextTimeout = new AbortController();
      }, timeoutMs);

      const answered = (response: http.IncomingMessage, text: string, used: Credentials): void => {
        const status = response.statusCode ?? 0;
        if (status >= 200 && status < 300) {
          let body: T;
          try {
            body = JSON.parse(text) as T;
          } catch {
            return giveUp(`the answer from ${this.server} is not JSON`);
          }
          return settle({ ok: true, body }, String(status));
        }
        // A new connection may reach a healthier server behind the same address.
        if (status >= 500) this.#distrust(pool);
        if (status === 401) this.#credentials.discard(used, true);
        if (status === 401 && !retried) return retry();
        const retryAfter = response.headers['retry-after'];
        settle(refusal(verb, target, { status, text, retryAfter }), String(status));
      };

      const send = (credentials: Credentials): void => {
        if (!this.#inFlight.has(abort)) return;
        try {
          pool = this.#poolFor(credentials);
          outgoing = this.#send({
            agent: verb === 'watch' ? pool.watches : pool.calls,
            hostname: this.#hostname,
            port: this.#connection.server.port,
            method: METHOD[verb],
            path: this.#pathPrefix + path,
            headers: headersFor(verb, credentials, request, payload),
          });
        } catch (error) {
          this.#credentials.discard(credentials, false);
          return giveUp(`cannot use the cluster's credentials: ${messageOf(error)}`);
        }
        const sent = outgoing;
        sent.on('error', (error) => {
          if (sent !== outgoing || !this.#inFlight.has(abort)) return;
          // The server may close an idle connection just as it is reused. Only a read is repeated:
          // a write may have landed, and its second attempt would then report a conflict.
          if (!sent.reusedSocket || METHOD[verb] !== 'GET' || retried) return broke(error);
          this.#distrust(pool);
          retry();
        });
        sent.on('response', (response) => {
          response.on('error', (error) => sent === outgoing && broke(error));
          if (verb === 'watch' && response.statusCode === 200) {
            return settle({ ok: true, body: response as T }, '200');
          }
          let text = '';
          response.setEncoding('utf8');
          response.on('data', (chunk: string) => (text += chunk));
          response.on('end', () => answered(response, text, credentials));
        });
        sent.end(payload);
      };

      const attempt = (): void => {
        const credentials = this.#credentials.peek();
        if (credentials) return send(credentials);
        this.#credentials.load().then(send, (error: unknown) => {
          giveUp(`cannot load the cluster's credentials: ${messageOf(error)}`);
        });
      };
      const retry = (): void => {
        retried = true;
        outgoing = undefined;
        attempt();
      };

      this.#inFlight.add(abort);
      attempt();
    });
  }
}

function headersFor(
  verb: Verb,
  credentials: Credentials,
  request: Request,
  payload: string | undefined,
): http.OutgoingHttpHeaders {
  const headers: http.OutgoingHttpHeaders = {
    ...credentials.headers,
    accept: request.accept ?? 'application/json',
    'user-agent': USER_AGENT,
  };
  if (payload !== undefined) {
    headers['content-type'] = `application/${verb === 'patch' ? 'merge-patch+json' : 'json'}`;
    headers['content-length'] = Buffer.byteLength(payload);
  }
  return headers;
}
