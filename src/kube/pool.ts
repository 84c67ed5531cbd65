import type http from 'node:http';
import { agentsFor } from './agent.ts';
import type { Credentials, Route } from './credentials.ts';
import type { Dialer } from './dialer.ts';

/**
 * An idle connection is closed after this long, because many load balancers silently drop one after
 * a minute.
 */
export const IDLE_MS = 50_000;

const TCP_KEEP_ALIVE_MS = 15_000;

/** Connections that share one TLS identity. Watches have their own, so they never starve calls. */
export class Pool {
  readonly calls: http.Agent;
  readonly watches: http.Agent;
  readonly #credentials: Credentials;

  constructor(route: Route, credentials: Credentials, dialer: Dialer) {
    this.#credentials = credentials;
    const newAgent = agentsFor(route, credentials);
    const options = { keepAlive: true, keepAliveMsecs: TCP_KEEP_ALIVE_MS };
    this.calls = newAgent({ ...options, timeout: IDLE_MS });
    this.watches = newAgent(options);
    // A watch's connection is never reused, because nothing tests whether an idle one still works.
    this.watches.keepSocketAlive = () => false;
    if (route.proxy || route.server.protocol !== 'https:') return;
    dialer.serve(this.calls);
    dialer.serve(this.watches);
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
