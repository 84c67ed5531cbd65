import { once } from 'node:events';
import { type AddressInfo, type Socket, connect, createServer } from 'node:net';
import { onCleanUp } from './cleanup.ts';

/**
 * One address for several servers, as a Service or a cloud's TCP load balancer gives. It picks a
 * server at random for each connection, and knows nothing of their health unless it is told.
 */
export async function startBalancer(urls: readonly string[]) {
  const inRotation = new Set(urls);
  const steered: string[] = [];
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (front) => {
    const choices = [...inRotation];
    const url = steered.shift() ?? choices[Math.floor(Math.random() * choices.length)]!;
    const { hostname, port } = new URL(url);
    const back = connect({ host: hostname, port: Number(port), noDelay: true });
    sockets.add(front);
    front.pipe(back).pipe(front);
    front.on('error', () => {});
    back.on('error', () => front.destroy());
    front.on('close', () => {
      sockets.delete(front);
      back.destroy();
    });
  });
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
  const reset = () => {
    for (const socket of sockets) socket.resetAndDestroy();
  };
  onCleanUp(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** The servers that get new connections. */
    inRotation,
    /** Resets every open connection. */
    reset,
    /** The next connections go to these servers, in order. */
    steered,
  };
}
