import type { ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';

const cutSockets = new WeakSet<Duplex>();

/** Closes a connection from this side. Whoever is at the other end may not notice for a while. */
export function cutSocket(socket: Duplex): void {
  cutSockets.add(socket);
  socket.destroy();
}

/** Calls `callback` once, when the response has been sent or its connection has ended. */
export function onDone(response: ServerResponse, callback: () => void): void {
  let done = false;
  const once = (): void => {
    if (!done) callback();
    done = true;
  };
  response.once('finish', once);
  onHangUp(response, once);
}

/** Calls `callback` once if the connection ends before the response does: perhaps at once. */
export function onHangUp(response: ServerResponse, callback: (how: 'close' | 'cut') => void): void {
  // This listens on the socket, because a pipelined response that is waiting for its turn gets no
  // `close` event.
  const { socket } = response.req;
  const hungUp = (): void => callback(cutSockets.has(socket) ? 'cut' : 'close');
  if (socket.destroyed) {
    hungUp();
    return;
  }
  // The end of the input is heard a turn of the event loop sooner than the close that follows it.
  const forget = (): void => void socket.off('end', heard).off('close', heard);
  const heard = (): void => {
    forget();
    hungUp();
  };
  socket.on('end', heard).on('close', heard);
  response.once('finish', forget);
}
