// A server with no lock rules, which makes one raw write for each request.
// Usage: ACCESS=JSON node relay-app.ts LEASES_PATH NAME [watch]
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Client } from './client.ts';
import { leaseWriter } from './lease-writer.ts';

const [leases = '', name = '', watch] = process.argv.slice(2);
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

const server = createServer((_, response) => void write().then(() => response.end('{}')));
server.listen(0, '127.0.0.1', () => {
  console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
