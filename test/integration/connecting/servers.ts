import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net, { type AddressInfo, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { onCleanUp } from '../../support/index.ts';
import { CLUSTER_CA, serverCertificate } from './pki.ts';

/** Its first label is too long for DNS, so a client that skips the proxy fails without a query. */
export const HIDDEN_NAME = `${'a'.repeat(64)}.corp.example.test`;

const NAMES = [
  '127.0.0.1',
  '::1',
  '0.0.0.0',
  '::',
  'localhost',
  'api.example.test',
  '*.corp.example.test',
];
export const SERVER = await serverCertificate(...NAMES);
const TLS = { key: SERVER.key, cert: SERVER.cert + CLUSTER_CA.cert };

export async function listen(server: net.Server, host = '127.0.0.1') {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
  await once(server.listen(0, host), 'listening');
  onCleanUp(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return (server.address() as AddressInfo).port;
}

export const secureServer = (handle?: http.RequestListener) => https.createServer(TLS, handle);

/** Answers every call with a token, as `kubectl create token` expects, that describes the call. */
function describeCall(server: string): http.RequestListener {
  return (request, response) => {
    const socket = request.socket as Partial<TLSSocket>;
    const [, prefix, namespace] = /^(.*)\/api\/v1\/namespaces\/([^/]+)/.exec(request.url!) ?? [];
    const impersonation = Object.entries(request.headersDistinct)
      .filter(([name]) => name.startsWith('impersonate-'))
      .map(([name, values]) => [name, values!.map((v) => Buffer.from(v, 'latin1').toString())]);
    const call = {
      server,
      prefix,
      namespace,
      host: request.headers.host,
      authorization: request.headers.authorization ?? null,
      certificate: socket.getPeerX509Certificate?.()?.subject ?? null,
      announced: socket.servername || null,
      ...Object.fromEntries(impersonation),
    };
    const status = { token: JSON.stringify(call) };
    request.resume();
    response.writeHead(201, { 'content-type': 'application/json' });
    response.end(
      JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', status }),
    );
  };
}

async function witness(name: string, host?: string, tls: object = TLS) {
  const options = { ...tls, requestCert: true, rejectUnauthorized: false };
  return listen(https.createServer(options, describeCall(name)), host);
}

const { cert, key } = await serverCertificate('fd00::99', 'elsewhere.example.test');

/** The ports of servers that report what a client sent them. */
export const PORT = {
  main: await witness('main'),
  other: await witness('other'),
  ipv6: await witness('ipv6', '::1'),
  misnamed: await witness('misnamed', '::1', { cert, key }),
  plain: await listen(http.createServer(describeCall('plain'))),
};

/** Whatever host a proxy is asked for, it connects to loopback. */
function relay(socket: Socket, port: number) {
  const upstream = net.connect(port, port === PORT.ipv6 ? '::1' : '127.0.0.1');
  pipeline(socket, upstream, socket, () => {});
}

function httpProxy(server: http.Server, name: string, asked: Set<string>) {
  const note = ({ method, url, headers }: http.IncomingMessage) => {
    const login = headers['proxy-authorization']?.replace('Basic ', '');
    const target = method === 'CONNECT' ? url : new URL(url!).origin;
    asked.add([name, login && atob(login), target].filter(Boolean).join(' '));
  };
  return server
    .on('connect', (request, socket: Socket) => {
      note(request);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      relay(socket, Number(request.url!.split(':').at(-1)));
    })
    .on('request', (request, response) => {
      note(request);
      request.url = new URL(request.url!).pathname;
      describeCall('plain')(request, response);
    });
}

async function serveSocks(socket: Socket, asked: Set<string>) {
  const next = async (): Promise<Buffer> => (await once(socket, 'data'))[0];
  const hasPassword = (await next()).subarray(2).includes(2);
  socket.write(Buffer.of(5, hasPassword ? 2 : 0));
  let login = '';
  if (hasPassword) {
    const message = await next();
    const end = 2 + message[1]!;
    login = ` ${message.subarray(2, end).toString()}:${message.subarray(end + 1).toString()}`;
    socket.write(Buffer.of(1, 0));
  }
  const request = await next();
  const address = request.subarray(4, -2);
  const host = request[3] === 3 ? address.subarray(1).toString() : address.join('.');
  const port = request.readUint16BE(request.length - 2);
  asked.add(`socks${login} ${host}:${port}`);
  socket.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
  relay(socket, port);
}

/** Three proxies, as `host:port`, that note in `asked` what they were asked for. */
export async function startProxies() {
  const asked = new Set<string>();
  const address = async (server: net.Server) => `127.0.0.1:${await listen(server)}`;
  return {
    asked,
    http: await address(httpProxy(http.createServer(), 'http', asked)),
    https: await address(httpProxy(secureServer(), 'https', asked)),
    socks: await address(
      net.createServer((socket) => void serveSocks(socket, asked).catch(() => {})),
    ),
  };
}
