import type { ServerResponse } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { Terms } from '../engine/ask.ts';
import type { Engine } from '../engine/engine.ts';
import { LockError } from '../protocol/errors.ts';
import type { ElectionInfo } from '../protocol/wire.ts';
import { onHangUp } from './hang-up.ts';
import { readBody, readName } from './input.ts';
import { sendJson, sendNothing } from './respond.ts';
import type { Exchange, Route } from './route.ts';
import { campaignBody, joinBody } from './schemas.ts';
import { withStream } from './stream.ts';

/** How long a PUT waits to learn whether it leads or is refused. It stays a candidate either way. */
const JOIN_PATIENCE_MS = 2000;

function campaign({ engine, request, response, receivedAt }: Exchange): void {
  const name = readName(request);
  const terms = readBody(request, campaignBody);
  const connection = withStream(response, (stream) =>
    engine.elections.campaign(name, terms, {
      kind: 'stream',
      receivedAt,
      listener: (event, last) => stream.relay(event, last),
    }),
  );
  onHangUp(response, (how) => connection[how]());
}

function stand(engine: Engine, name: string, terms: Terms): Promise<void> {
  return new Promise((resolve, reject) => {
    engine.elections.campaign(name, terms, {
      kind: 'standing',
      receivedAt: engine.clock.now(),
      listener: (event) => (event.event === 'refused' ? reject(event.error) : resolve()),
    });
    engine.clock.after(JOIN_PATIENCE_MS, resolve);
  });
}

async function join({ engine, request, response }: Exchange): Promise<void> {
  const name = readName(request);
  const terms = readBody(request, joinBody);
  const earlier = engine.elections.candidacies.get(name);
  // The same PUT again asks for the same candidacy, not for a second.
  const repeated = earlier?.standing && isDeepStrictEqual(earlier.terms, terms);
  if (!repeated) await stand(engine, name, terms);
  sendJson(response, 200, await engine.elections.poll(name));
}

export function sendCheck(response: ServerResponse, election: ElectionInfo): void {
  sendJson(response, election.isLeader ? 200 : 503, election);
}

/** Apps written for the classic sidecar compare this name with their own to know that they lead. */
async function classicLeader({ engine, firstElection, response }: Exchange): Promise<void> {
  if (firstElection === undefined) {
    const detail = 'GET / names the leader of the first --election, and this sidecar has none.';
    throw new LockError('not-found', `${detail} See GET /v1/elections/{name}.`);
  }
  const election = await engine.elections.poll(firstElection).catch((error: unknown) => {
    if (!(error instanceof LockError)) throw error;
  });
  const vouched = election?.isLeader || election?.leader !== engine.identity;
  sendJson(response, 200, { name: (vouched && election?.leader) || '' });
}

export const ELECTION_ROUTES: readonly Route[] = [
  { method: 'post', path: '/v1/elections/:name/campaign', handle: campaign },
  { method: 'put', path: '/v1/elections/:name', handle: join },
  {
    method: 'delete',
    path: '/v1/elections/:name',
    handle: async ({ engine, request, response }) => {
      await engine.elections.leave(readName(request));
      sendNothing(response);
    },
  },
  {
    method: 'get',
    path: '/v1/elections/:name',
    handle: async ({ engine, request, response }) =>
      sendJson(response, 200, await engine.elections.poll(readName(request))),
  },
  {
    method: 'get',
    path: '/v1/elections/:name/check',
    handle: async ({ engine, request, response }) =>
      sendCheck(response, await engine.elections.poll(readName(request))),
  },
  { method: 'get', path: '/', handle: classicLeader },
];
