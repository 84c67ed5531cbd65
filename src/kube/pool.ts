import http from 'node:http';
import https from 'node:https';
import { createSecureContext } from 'node:tls';
import type { Connection, Credentials } from './credentials.ts';

/** Enough to saturate an API server. Further calls queue, inside their own timeout. */
const MAX_CALL_SOCKETS = 64;

/** Below the minute after which many load balancers drop an idle connection in silence. */
export const IDLE_MS = 50_000;

const TCP_KEEP_ALIVE_MS = 15_000;

/** Connections that share one TLS identity. Watches have their own, so they never starve calls. */
export class Pool {
  readonly calls: http.Agent;
  readonly watches: http.Agent;
  readonly #credentials: Credentials;

  constructor(connection: Connection, credentials: Credentials) {
    this.#credentials = credentials;
    const { ca, cert, key } = credentials;
    const Agent = connection.server.protocol === 'https:' ? https.Agent : http.Agent;
    const options: https.AgentOptions = {
      // Given as PEM, the certificates would be parsed for each connection and joined into the
      // agent's key for each call.
      secureContext: createSecureContext({ ca, cert, key }),
      rejectUnauthorized: !connection.skipTlsVerify,
      proxyEnv: connection.proxyEnv,
      keepAlive: true,
      keepAliveMsecs: TCP_KEEP_ALIVE_MS,
      ...(connection.tlsServerName ? { servername: connection.tlsServerName } : {}),
    };
    this.calls = new Agent({ ...options, maxSockets: MAX_CALL_SOCKETS, timeout: IDLE_MS });
    this.watches = new Agent(options);
    // A watch that ends is followed at once by the next, but nothing tests an idle connection.
    this.watches.keepSocketAlive = () => false;
  }

  serves(credentials: Credentials): boolean {
    const own = this.#credentials;
    return (
      own.ca === credentials.ca && own.cert === credentials.cert && own.key === credentials.key
    );
  }

  /** Closes the idle connections now, and the busy ones as their calls end. */
  retire(): void {
    this.calls.keepSocketAlive = () => false;
    for (const sockets of Object.values(this.calls.freeSockets)) {
      for (const socket of sockets?.slice() ?? []) socket.destroy();
    }
  }
}
