import type { Ask } from '../engine/ask.ts';
import { type RequestEvent, isFinal } from '../engine/request.ts';
import type { Address } from '../engine/store.ts';
import { lost } from '../protocol/errors.ts';
import { onHangUp } from './hang-up.ts';
import { readBody, readName, readQuery } from './input.ts';
import { sendJson, sendProblem } from './respond.ts';
import type { Exchange, Route } from './route.ts';
import { keyQuery, lockBody, setBody } from './schemas.ts';
import { EventStream, withStream } from './stream.ts';

function askForLock({ request }: Exchange): Ask {
  const name = readName(request);
  const { key, mode, ...terms } = readBody(request, lockBody);
  return { ...terms, locks: [{ name, key, mode }] };
}

function askForSet({ request }: Exchange): Ask {
  const { locks, mode, ...terms } = readBody(request, setBody);
  return { ...terms, locks: locks.map((lock) => ({ mode, ...lock })), isSet: true };
}

function addressOf({ request }: Exchange): Address {
  return { name: readName(request), key: readQuery(request, keyQuery).key };
}

function hold({ engine, response, receivedAt }: Exchange, ask: Ask): void {
  const connection = withStream(response, (stream) =>
    engine.request(ask, {
      kind: 'stream',
      receivedAt,
      listener: (event) => stream.relay(event, isFinal(event)),
    }),
  );
  onHangUp(response, (how) => connection[how]());
}

function acquire({ engine, response, receivedAt }: Exchange, ask: Ask): void {
  const listener = (answer: RequestEvent): void => {
    if (answer.event === 'granted') sendJson(response, 200, { ...answer, event: undefined });
    else if (answer.event === 'refused') sendProblem(response, answer.error);
    // It ended before it could be told of, as with a ttl of next to nothing.
    else if (answer.event === 'lost') sendProblem(response, lost(answer.reason));
  };
  const connection = engine.request(
    { waitSeconds: 0, ...ask },
    { kind: 'reply', receivedAt, listener },
  );
  onHangUp(response, () => connection.close());
}

async function streamState(exchange: Exchange): Promise<void> {
  const { engine, response } = exchange;
  let stream: EventStream | undefined;
  const stop = await engine.observe(addressOf(exchange), (info, stale) => {
    stream ??= new EventStream(response);
    stream.send({ event: 'state', ...info, stale });
  });
  onHangUp(response, stop);
}

export const LOCK_ROUTES: readonly Route[] = [
  { method: 'post', path: '/v1/locks/:name/hold', handle: (x) => hold(x, askForLock(x)) },
  { method: 'post', path: '/v1/locks/:name/acquire', handle: (x) => acquire(x, askForLock(x)) },
  { method: 'post', path: '/v1/lock-sets/hold', handle: (x) => hold(x, askForSet(x)) },
  { method: 'post', path: '/v1/lock-sets/acquire', handle: (x) => acquire(x, askForSet(x)) },
  {
    method: 'get',
    path: '/v1/locks/:name',
    handle: async (x) => sendJson(x.response, 200, await x.engine.state(addressOf(x))),
  },
  { method: 'get', path: '/v1/locks/:name/events', handle: streamState },
];
