import type { Server, Socket } from 'node:net';

/** The most connections of each kind: those that have proved who they are, and all others. */
export const MAX_CONNECTIONS = 512;

/**
 * Bounds the connections of a server that anybody may reach. Past the limit it closes the oldest:
 * refusing the newest would let a flood shut out the kubelet's probes. It returns a function that
 * marks a connection as trusted, after which only other trusted ones can push it out.
 */
export function limitConnections(server: Server): (socket: Socket) => void {
  const [strangers, trusted] = [new Set<Socket>(), new Set<Socket>()];
  const admit = (socket: Socket, group: Set<Socket>): void => {
    const [oldest] = group.add(socket);
    if (!oldest || group.size <= MAX_CONNECTIONS) return;
    group.delete(oldest);
    oldest.destroy();
  };
  server.on('connection', (socket) => {
    socket.once('close', () => strangers.delete(socket) || trusted.delete(socket));
    admit(socket, strangers);
  });
  return (socket) => {
    if (strangers.delete(socket) || trusted.delete(socket)) admit(socket, trusted);
  };
}
