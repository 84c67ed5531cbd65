import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { authorizationIn, hostOf, portOf } from './address.ts';
import { type Credentials, type Route, messageOf } from './credentials.ts';
import { tlsOptions } from './trust.ts';

/** A call has its own timeout. This one frees the socket when a proxy never answers. */
const TUNNEL_TIMEOUT_MS = 30_000;

/** The proxy resolves the server's name, as it does for kubectl. */
async function throughSocks(proxy: URL, server: URL): Promise<Socket> {
  const { default: socks } = await import('socks');
  const { socket } = await socks.SocksClient.createConnection({
    command: 'connect',
    destination: { host: hostOf(server), port: portOf(server) },
    proxy: {
      type: 5,
      host: hostOf(proxy),
      port: portOf(proxy),
      userId: unescape(proxy.username),
      password: unescape(proxy.password),
    },
    timeout: TUNNEL_TIMEOUT_MS,
  }).catch((error: unknown) => {
    // The library's error carries the options, and so the password.
    throw new Error(messageOf(error));
  });
  return socket;
}

/** The TLS settings for an HTTPS proxy. kubectl uses the cluster's, so its CA is trusted too. */
function proxyTls(proxy: URL, route: Route, credentials: Credentials): https.RequestOptions {
  if (route.skipTlsVerify) return tlsOptions(hostOf(proxy), 'unverified', credentials);
  return tlsOptions(hostOf(proxy), { ca: credentials.ca, machine: true }, credentials);
}

async function throughHttp(proxy: URL, route: Route, credentials: Credentials): Promise<Socket> {
  const target = `${route.server.hostname}:${portOf(route.server)}`;
  const authorization = authorizationIn(proxy);
  const options: http.RequestOptions = {
    agent: false,
    hostname: hostOf(proxy),
    port: portOf(proxy),
    method: 'CONNECT',
    path: target,
    headers: {
      host: target,
      connection: 'keep-alive',
      ...(authorization && { 'proxy-authorization': authorization }),
    },
    timeout: TUNNEL_TIMEOUT_MS,
  };
  const request =
    proxy.protocol === 'https:'
      ? https.request({ ...options, ...proxyTls(proxy, route, credentials) })
      : http.request(options);
  request.on('timeout', () => request.destroy(new Error('the proxy did not answer')));
  const [response, socket] = (await once(request.end(), 'connect')) as [
    http.IncomingMessage,
    Socket,
  ];
  if (response.statusCode === 200) return socket.setTimeout(0);
  socket.destroy();
  throw new Error(`the proxy answered ${response.statusCode}`);
}

/** Opens a connection to the route's server through `proxy`. */
export function openTunnel(proxy: URL, route: Route, credentials: Credentials): Promise<Socket> {
  return proxy.protocol.startsWith('socks')
    ? throughSocks(proxy, route.server)
    : throughHttp(proxy, route, credentials);
}
