import http from 'node:http';
import https from 'node:https';
import type { Duplex } from 'node:stream';
import { type ConnectionOptions, connect } from 'node:tls';
import { hostOf } from './address.ts';
import type { Credentials, Route } from './credentials.ts';
import { tlsOptions } from './trust.ts';

type NewAgent = (options: http.AgentOptions) => http.Agent;

function tlsFor(route: Route, credentials: Credentials): ConnectionOptions {
  const name = route.tlsServerName || hostOf(route.server);
  if (route.skipTlsVerify) return tlsOptions(name, 'unverified', credentials);
  return tlsOptions(name, { ca: credentials.ca, machine: !credentials.ca }, credentials);
}

/** Prepares TLS once, for any number of agents that connect by `route`. */
export function agentsFor(route: Route, credentials: Credentials): NewAgent {
  const { server, proxy } = route;
  const secure = server.protocol === 'https:' ? tlsFor(route, credentials) : undefined;
  const direct: NewAgent = (options) =>
    secure ? new https.Agent({ ...options, ...secure }) : new http.Agent(options);
  if (!proxy) return direct;
  // An HTTP proxy forwards plain requests itself, and many refuse a tunnel to their port.
  if (!secure && proxy.protocol.startsWith('http')) {
    return (options) => new http.Agent({ ...options, proxyEnv: { HTTP_PROXY: proxy.href } });
  }

  const tunnel = async (options: http.AgentOptions): Promise<Duplex> => {
    const { openTunnel } = await import('./tunnel.ts');
    const socket = await openTunnel(proxy, route, credentials);
    socket.setNoDelay().setKeepAlive(options.keepAlive, options.keepAliveMsecs);
    return secure ? connect({ ...secure, socket }) : socket;
  };
  return (options) => {
    const agent = direct(options);
    agent.createConnection = (_, created) => {
      const done = created as (error: unknown, socket?: Duplex) => void;
      tunnel(options).then((socket) => done(null, socket), done);
      return undefined;
    };
    return agent;
  };
}
