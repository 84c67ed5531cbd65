import type { Server } from 'node:net';
import { InvalidArgumentError, type Option } from 'commander';
import { type ListenAddress, formatAddress, listen } from '../telemetry/listen.ts';
import type { LogLevel, Logger } from '../telemetry/logger.ts';
import { UsageError, flag } from './flags.ts';

/** Linux cuts a longer socket path short. */
const MAX_SOCKET_PATH_BYTES = 107;

const LOG_LEVELS: readonly LogLevel[] = ['debug', 'info', 'warn', 'error', 'silent'];

/** Parses `HOST:PORT`, `[::1]:PORT`, `:PORT` or `unix:PATH`. */
export function listenAddress(text: string): ListenAddress {
  if (text.startsWith('unix:')) {
    const path = text.replace(/^unix:(\/\/(?=\/))?/, '');
    if (path !== '' && Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return { path };
    throw new InvalidArgumentError(`A socket's path has 1 to ${MAX_SOCKET_PATH_BYTES} bytes.`);
  }
  const [, ipv6, host, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]*)):(\d{1,5})$/i.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    throw new InvalidArgumentError('Write HOST:PORT, such as 127.0.0.1:4040, or unix:PATH.');
  }
  return { host: ipv6 ?? (host || undefined), port: Number(port) };
}

export function metricsListenFlag(): Option {
  const description = 'where to serve /metrics, /healthz and /readyz';
  return flag('--metrics-listen <address>', description, listenAddress, ':9404');
}

export function logLevelFlag(): Option {
  const parse = (text: string): LogLevel => {
    const level = LOG_LEVELS.find((known) => known === text.toLowerCase());
    if (!level) throw new InvalidArgumentError(`Choose one of ${LOG_LEVELS.join(', ')}.`);
    return level;
  };
  return flag('--log-level <level>', LOG_LEVELS.join(', '), parse, 'info');
}

export interface Listener {
  /** For the log: `api`, `metrics` or `webhook`. */
  readonly name: string;
  /** The flag that moves it, for the message when it can't listen. */
  readonly flag: string;
  readonly address: ListenAddress;
}

export async function serve(server: Server, listener: Listener, log: Logger): Promise<void> {
  try {
    const address = await listen(server, listener.address);
    log.info({ server: listener.name, address }, 'listening');
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    const cause = code === 'EADDRINUSE' ? 'it is already in use' : message;
    const where = formatAddress(listener.address);
    throw new UsageError(`can't listen on ${where}: ${cause}. Choose another ${listener.flag}.`);
  }
  // A later error, such as running out of file descriptors, is only logged, because the current
  // holds must still be renewed.
  server.on('error', (error) => log.error({ server: listener.name, err: error }, 'accept failed'));
}
