import type { Hold } from '../engine/requests/hold.ts';
import { invalid, lost } from '../protocol/errors.ts';
import type { HoldInfo } from '../protocol/wire.ts';
import { readBody, readDataPatch, readId } from './input.ts';
import { sendJson, sendNothing } from './respond.ts';
import type { Exchange, Route } from './route.ts';
import { nothing } from './schemas.ts';

function holdOf({ engine, request }: Exchange): Hold {
  return engine.hold(readId(request));
}

function sendHold({ response, receivedAt }: Exchange, hold: Hold): void {
  const info = hold.promiseWindow(receivedAt);
  if (!info) throw lost(hold.endReason ?? 'unknown');
  sendJson(response, 200, info);
}

function shardOf({ engine, request, receivedAt }: Exchange): HoldInfo | undefined {
  return engine.groups.shard(readId(request), receivedAt);
}

/** Answers with a fresh window. A shard has no ttl, so to renew one is only to look at it. */
function look(exchange: Exchange, renews: boolean): void {
  const shard = shardOf(exchange);
  if (shard) {
    sendJson(exchange.response, 200, shard);
    return;
  }
  const hold = holdOf(exchange);
  if (renews) hold.renewTtl();
  sendHold(exchange, hold);
}

async function patchData(exchange: Exchange): Promise<void> {
  const patch = readDataPatch(exchange.request);
  if (shardOf(exchange)) throw invalid('id', 'a shard has no data. Hold a lock to write its data.');
  const hold = holdOf(exchange);
  await hold.patchData(patch);
  sendHold(exchange, hold);
}

export const HOLD_ROUTES: readonly Route[] = [
  {
    method: 'get',
    path: '/v1/holds',
    handle: ({ engine, response, receivedAt }) => {
      const holds = engine.holds().flatMap((hold) => hold.promiseWindow(receivedAt) ?? []);
      sendJson(response, 200, { holds: [...holds, ...engine.groups.shards(receivedAt)] });
    },
  },
  { method: 'get', path: '/v1/holds/:id', handle: (x) => look(x, false) },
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
      look(exchange, true);
    },
  },
  { method: 'patch', path: '/v1/holds/:id/data', handle: patchData },
  // Some HTTP clients, such as Java's HttpURLConnection, can't send PATCH.
  { method: 'post', path: '/v1/holds/:id/data', handle: patchData },
  {
    method: 'post',
    path: '/v1/terminating',
    handle: ({ engine, request, response }) => {
      readBody(request, nothing);
      engine.announceTermination();
      sendNothing(response);
    },
  },
];
