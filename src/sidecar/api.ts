import { type Server, createServer } from 'node:http';
import express, { type ErrorRequestHandler, type Express } from 'express';
import type { Engine } from '../engine/engine.ts';
import { LockError, invalid } from '../protocol/errors.ts';
import type { Logger } from '../telemetry/logger.ts';
import { Admission, admissionOf } from './admission.ts';
import { announcesTooMuch, receiveBody, tooLarge } from './body.ts';
import { REQUEST_TIMEOUTS, answerClientErrors } from './client-errors.ts';
import { ELECTION_ROUTES } from './election-routes.ts';
import { classesOf } from './express-classes.ts';
import { GROUP_ROUTES } from './group-routes.ts';
import { refuseBrowsers } from './guard.ts';
import { cutSocket } from './hang-up.ts';
import { HOLD_ROUTES } from './hold-routes.ts';
import { readName, refuseQuery } from './input.ts';
import { KEY_ROUTES } from './key-routes.ts';
import { LOCK_ROUTES } from './lock-routes.ts';
import { MemoryGauge, memoryLimitBytes } from './memory.ts';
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

/** Puts admission in front of a route about one election. To leave one is always allowed. */
function admitted(route: Route): Route {
  if (route.method === 'delete' || !route.path.includes(':name')) return route;
  return {
    ...route,
    handle: (exchange) => {
      const name = readName(exchange.request);
      if (route.method === 'get') admissionOf(exchange).read({ name });
      else admissionOf(exchange).candidacy(name);
      return route.handle(exchange);
    },
  };
}

export const ROUTES: readonly Route[] = [
  ...LOCK_ROUTES,
  ...KEY_ROUTES,
  ...HOLD_ROUTES,
  ...ELECTION_ROUTES.map(admitted),
  ...GROUP_ROUTES,
  OPENAPI_ROUTE,
];

/** Longer than clients keep an idle connection, so that they never reuse one as it closes. */
const KEEP_ALIVE_MS = 10 * 60_000;

export interface ApiOptions {
  readonly engine: Engine;
  readonly firstElection: string | undefined;
  readonly maxRenewalsPerSecond: number;
  /** Served beside `ROUTES`. Only a standalone sidecar has any. */
  readonly moreRoutes?: readonly Route[] | undefined;
  readonly log: Logger;
}

/** Express and its body reader mark the errors that are the caller's doing with a status. */
function asLockError(error: unknown): LockError | undefined {
  if (error instanceof LockError) return error;
  if (!(error instanceof Error && 'status' in error) || Number(error.status) >= 500)
    return undefined;
  if (error.status === 413) return tooLarge();
  return invalid(error instanceof URIError ? 'path' : 'body', error.message);
}

function createApp(options: ApiOptions): Express {
  const { engine, firstElection, maxRenewalsPerSecond, moreRoutes = [], log } = options;
  const app = express().disable('x-powered-by').disable('etag');
  const limitBytes = memoryLimitBytes();
  app.locals.admission = new Admission(
    engine,
    limitBytes ? new MemoryGauge(limitBytes) : undefined,
    maxRenewalsPerSecond,
  );
  app.use((request, response, next) => {
    response.locals.receivedAt = engine.clock.now();
    refuseBrowsers(request.headers);
    if (request.method !== 'GET') refuseQuery(request);
    next();
  });
  app.use(receiveBody);

  for (const [path, routes] of Map.groupBy([...ROUTES, ...moreRoutes], (route) => route.path)) {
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
  const app = createApp(options);
  const server = createServer(
    { keepAliveTimeout: KEEP_ALIVE_MS, ...REQUEST_TIMEOUTS, ...classesOf(app) },
    app,
  );
  // A client that sends `Expect: 100-continue` isn't invited to send a body that is too large.
  server.on('checkContinue', (request, response) => {
    if (!announcesTooMuch(request)) response.writeContinue();
    server.emit('request', request, response);
  });
  answerClientErrors(server);
  return server;
}
