// A server with no lock rules, which makes one raw write for each request.
// Usage: ACCESS=JSON node relay-app.ts LEASES_PATH NAME [watch [express]]
import { type RequestListener, type Server, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Client } from './client.ts';
import { leaseWriter } from './lease-writer.ts';

const [leases = '', name = '', watch, throughExpress] = process.argv.slice(2);
const access = JSON.parse(process.env.ACCESS ?? '') as {
  server: string;
  ca: string;
  token: string;
};
const api = new Client(access.server, access);
const write = await leaseWriter(api, leases, name);
if (watch) {
  await api.lines('GET', `${leases}?watch=true&fieldSelector=metadata.name=${name}`, () => {});
}

const relay: RequestListener = (_, response) => void write().then(() => response.end('{}'));

/** Express as the sidecar sets it up, with an acquire's route and nothing else. */
async function withExpress(): Promise<Server> {
  const { default: express } = await import('express');
  const { classesOf } = await import('../src/sidecar/express-classes.ts');
  const app = express().disable('x-powered-by').disable('etag').use(express.json());
  return createServer(classesOf(app), app.post('/v1/locks/:name/acquire', relay));
}

const server = throughExpress ? await withExpress() : createServer(relay);
server.listen(0, '127.0.0.1', () => {
  console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
