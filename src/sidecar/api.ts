import { type Server, createServer } from 'node:http';
import express, { type ErrorRequestHandler, type Express } from 'express';
import type { Engine } from '../engine/engine.ts';
import { LockError, invalid } from '../protocol/errors.ts';
import { LIMITS } from '../protocol/limits.ts';
import type { Logger } from '../telemetry/logger.ts';
import { ELECTION_ROUTES } from './election-routes.ts';
import { refuseBrowsers } from './guard.ts';
import { cutSocket } from './hang-up.ts';
import { HOLD_ROUTES } from './hold-routes.ts';
import { refuseQuery } from './input.ts';
import { LOCK_ROUTES } from './lock-routes.ts';
import { sendJson, sendProblem } from './respond.ts';
import type { Route } from './route.ts';

/** Made by `npm run generate:openapi`, and loaded only when someone asks. */
const OPENAPI_ROUTE: Route = {
  method: 'get',
  path: '/openapi.json',
  handle: async ({ response }) => {
    const document = await import('./openapi.json', { with: { type: 'json' } });
    sendJson(response, 200, document.default);
  },
};

export const ROUTES: readonly Route[] = [
  ...LOCK_ROUTES,
  ...HOLD_ROUTES,
  ...ELECTION_ROUTES,
  OPENAPI_ROUTE,
];

/** Longer than clients keep an idle connection, so that they never reuse one as it closes. */
const KEEP_ALIVE_MS = 10 * 60_000;

export interface ApiOptions {
  readonly engine: Engine;
  readonly firstElection: string | undefined;
  readonly log: Logger;
}

/** Express and its body reader mark the errors that are the caller's doing with a status. */
function asLockError(error: unknown): LockError | undefined {
  if (error instanceof LockError) return error;
  if (!(error instanceof Error && 'status' in error) || Number(error.status) >= 500)
    return undefined;
  if (error.status === 413) {
    return new LockError('too-large', `The body must be at most ${LIMITS.bodyBytes} bytes.`);
  }
  return invalid(error instanceof URIError ? 'path' : 'body', error.message);
}

function createApp({ engine, firstElection, log }: ApiOptions): Express {
  const app = express().disable('x-powered-by').disable('etag');
  app.use((request, response, next) => {
    response.locals.receivedAt = engine.clock.now();
    refuseBrowsers(request.headers);
    if (request.method !== 'GET') refuseQuery(request);
    next();
  });
  app.use(express.raw({ type: () => true, limit: LIMITS.bodyBytes }));

  for (const [path, routes] of Map.groupBy(ROUTES, (route) => route.path)) {
    const mount = app.route(path);
    for (const { method, handle } of routes) {
      mount[method]((request, response) => {
        const receivedAt = response.locals.receivedAt as number;
        return handle({ engine, firstElection, request, response, receivedAt });
      });
    }
    const allowed = routes.map(({ method }) => method.toUpperCase()).join(', ');
    mount.all((request, response) => {
      response.setHeader('allow', allowed);
      throw new LockError(
        'method-not-allowed',
        `This route takes ${allowed}, not ${request.method}.`,
      );
    });
  }
  app.use((request) => {
    const detail = `No route is ${request.path.slice(0, 200)}. Try POST /v1/locks/{name}/hold, or see GET /openapi.json.`;
    throw new LockError('not-found', detail);
  });

  const answerError: ErrorRequestHandler = (error: unknown, request, response, _next) => {
    const refusal = asLockError(error);
    if (!refusal) log.error({ err: error }, 'request failed');
    if (response.headersSent) cutSocket(request.socket);
    else sendProblem(response, refusal ?? new LockError('internal', "See the sidecar's log."));
  };
  return app.use(answerError);
}

export function createApiServer(options: ApiOptions): Server {
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, createApp(options));
  server.on('clientError', (error: NodeJS.ErrnoException, socket) => {
    // A reset is the app's own doing. After bytes that aren't HTTP, it may still be at work.
    if (error.code === 'ECONNRESET' || error.code === 'EPIPE') {
      socket.destroy();
      return;
    }
    const unused = 'bytesWritten' in socket && socket.bytesWritten === 0;
    if (unused) socket.write('HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\n');
    cutSocket(socket);
  });
  return server;
}
