import type { Hold } from '../engine/hold.ts';
import { lost } from '../protocol/errors.ts';
import { readBody, readDataPatch, readId } from './input.ts';
import { sendJson, sendNothing } from './respond.ts';
import type { Exchange, Route } from './route.ts';
import { nothing } from './schemas.ts';

function holdOf({ engine, request }: Exchange): Hold {
  return engine.hold(readId(request));
}

function sendHold({ response, receivedAt }: Exchange, hold: Hold): void {
  const info = hold.lend(receivedAt);
  if (!info) throw lost(hold.endReason ?? 'unknown');
  sendJson(response, 200, info);
}

export const HOLD_ROUTES: readonly Route[] = [
  {
    method: 'get',
    path: '/v1/holds',
    handle: ({ engine, response, receivedAt }) => {
      const holds = engine.holds().flatMap((hold) => hold.lend(receivedAt) ?? []);
      sendJson(response, 200, { holds });
    },
  },
  { method: 'get', path: '/v1/holds/:id', handle: (x) => sendHold(x, holdOf(x)) },
  {
    method: 'delete',
    path: '/v1/holds/:id',
    handle: async ({ engine, request, response }) => {
      await engine.release(readId(request));
      sendNothing(response);
    },
  },
  {
    method: 'post',
    path: '/v1/holds/:id/renew',
    handle: (exchange) => {
      readBody(exchange.request, nothing);
      const hold = holdOf(exchange);
      hold.renewTtl();
      sendHold(exchange, hold);
    },
  },
  {
    method: 'patch',
    path: '/v1/holds/:id/data',
    handle: async (exchange) => {
      const patch = readDataPatch(exchange.request);
      const hold = holdOf(exchange);
      await hold.patchData(patch);
      sendHold(exchange, hold);
    },
  },
];
