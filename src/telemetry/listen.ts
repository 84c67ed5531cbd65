import { once } from 'node:events';
import { chmod, lstat, unlink } from 'node:fs/promises';
import { type Server, connect } from 'node:net';

/** A TCP address or a Unix socket. With no host, it means every interface. */
export type ListenAddress =
  { readonly host: string | undefined; readonly port: number } | { readonly path: string };

/** Room for a burst of connections from an app that starts all its workers at once. */
const BACKLOG = 4096;

export function formatAddress(address: ListenAddress): string {
  if ('path' in address) return `unix:${address.path}`;
  const host = address.host ?? '';
  return `${host.includes(':') ? `[${host}]` : host}:${address.port}`;
}

/**
 * Removes the socket file that a killed process left behind. A live socket or any other file stays.
 */
async function removeDeadSocket(path: string): Promise<void> {
  const file = await lstat(path).catch(() => undefined);
  if (!file?.isSocket()) return;
  const probe = connect(path);
  try {
    await once(probe, 'connect');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') await unlink(path);
  } finally {
    probe.destroy();
  }
}

/** Resolves to the address in use, which differs from the one asked for when the port is 0. */
export async function listen(server: Server, address: ListenAddress): Promise<string> {
  if ('path' in address) await removeDeadSocket(address.path);
  server.listen({ ...address, backlog: BACKLOG });
  await once(server, 'listening');
  // Anyone may use the socket, because the app's container runs as another user. Access is limited
  // by who mounts its volume.
  if ('path' in address) await chmod(address.path, 0o666);
  const bound = server.address();
  if (bound === null || typeof bound === 'string') return formatAddress(address);
  return formatAddress({ host: bound.address, port: bound.port });
}
