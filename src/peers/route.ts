import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Signed } from '../engine/peers.ts';
import { MAX_MESSAGE_BYTES, PEER_PATH, announcesMessage, headersFor, readMessage } from './wire.ts';

/** A sidecar sends its body in one packet with the headers. */
const BODY_TIMEOUT_MS = 2000;

export interface PeerRouteOptions {
  readonly receive: (message: Signed) => Signed | undefined;
  /** Called for a connection that has carried an authentic request. */
  readonly onAuthentic: (socket: Socket) => void;
}

/** Serves other sidecars' messages, and hands other requests to `otherwise`. */
export function peerRoute(options: PeerRouteOptions, otherwise: RequestListener): RequestListener {
  return (request, response) => {
    if (request.method !== 'POST' || request.url !== PEER_PATH) otherwise(request, response);
    else if (announcesMessage(request)) void answer(request, response, options);
    else {
      response
        .writeHead(400, { 'content-type': 'text/plain', connection: 'close' })
        .end(`A message is signed, and states a length of at most ${MAX_MESSAGE_BYTES} bytes.\n`);
    }
  };
}

async function answer(
  request: IncomingMessage,
  response: ServerResponse,
  { receive, onAuthentic }: PeerRouteOptions,
): Promise<void> {
  const { socket } = request;
  // After a pause of this process, timers fire before the bytes that came meanwhile are read.
  const hangUp = (): unknown => setImmediate(() => request.complete || socket.destroy());
  const timer = setTimeout(hangUp, BODY_TIMEOUT_MS);
  const message = await readMessage(request);
  clearTimeout(timer);
  const reply = message && receive(message);
  if (reply) {
    onAuthentic(socket);
    response.writeHead(200, headersFor(reply)).end(reply.text);
  } else {
    // A stranger learns nothing, not even whether this sidecar knows the lock.
    response.writeHead(204).end();
  }
}
