import { once } from 'node:events';
import { type RequestListener, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { describe, expect, test } from 'vitest';
import { mayCall, occupies, parsePeerAddress } from '../../src/peers/address.ts';
import { PeerChannel } from '../../src/peers/channel.ts';
import { peerRoute } from '../../src/peers/route.ts';
import { MAX_MESSAGE_BYTES, headersFor } from '../../src/peers/wire.ts';
import { onCleanUp } from '../support/index.ts';

const MESSAGE = { text: '{"lock":"ü"}', signature: 'abc' };
const at = (text: string) => parsePeerAddress(text)!;

function openChannel() {
  const channel = new PeerChannel();
  channel.open({ address: at('127.0.0.1:9404'), node: 'a', bound: undefined, now: 1 });
  return channel;
}

async function serve(listener: RequestListener) {
  const server = createServer(listener);
  const seen = { connections: 0, requests: 0 };
  server.on('connection', () => seen.connections++).on('request', () => seen.requests++);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return { seen, port, address: `127.0.0.1:${port}` };
}

const echo = peerRoute({ receive: (message) => message, onAuthentic() {} }, (_, response) =>
  response.writeHead(404).end(),
);

describe('an address', () => {
  test('has one spelling', () => {
    expect(at('10.0.0.7:80')).toEqual({ host: '10.0.0.7', port: 80 });
    expect(at('[FD00:0:0::07]:9404')).toEqual({ host: 'fd00::7', port: 9404 });
  });

  test.each([
    ...['', 'localhost:1', '10.0.0.7', '10.0.0.7:0', '10.0.0.7:65536', '10.7:1', '010.0.0.7:1'],
    ...['10.0.0.7:1/x', 'a@10.0.0.7:1', 'fd00::7:1', '0.0.0.0:1', '[::]:1', '224.0.0.1:1'],
    ...['169.254.1.1:1', '[::ffff:169.254.1.1]:1', '[fe80::1]:1'],
  ])('is not %j', (text) => expect(parsePeerAddress(text)).toBeUndefined());

  test('on loopback is called only by a sidecar that is on loopback itself', () => {
    for (const to of ['127.0.0.2:1', '[::1]:1', '[::ffff:127.0.0.1]:1']) {
      expect(mayCall(at('10.0.0.7:1'), at(to))).toBe(false);
      expect(mayCall(at('127.0.0.1:1'), at(to))).toBe(true);
    }
    expect(mayCall(at('10.0.0.7:1'), at('10.0.0.8:1'))).toBe(true);
  });

  test.each([
    ['10.0.0.7', '10.0.0.7:9404', true],
    ['0.0.0.0', '10.0.0.7:9404', true],
    ['::', '10.0.0.7:9404', true],
    ['::', '[fd00::7]:9404', true],
    ['0.0.0.0', '[fd00::7]:9404', false],
    ['127.0.0.1', '10.0.0.7:9404', false],
    ['::', '10.0.0.7:9405', false],
  ])('listening on %s, port 9404, binds %s: %s', (address, text, expected) => {
    expect(occupies({ address, port: 9404, family: '' }, at(text))).toBe(expected);
  });
});

describe('the channel', () => {
  test('has no address before it is opened, and none bound that another process may have', () => {
    expect(new PeerChannel().self).toBeUndefined();
    expect(openChannel().boundAt).toBeUndefined();
  });

  test('verifies only the text that the owner of the key signed', () => {
    const [ours, theirs] = [openChannel(), openChannel()];
    const { key } = JSON.parse(JSON.stringify(theirs.self));
    const signed = { text: 'ü', signature: theirs.sign('ü') };
    expect(ours.verify(key, signed)).toBe(true);
    expect(ours.verify(key, { ...signed, text: 'u' })).toBe(false);
    expect(ours.verify(key, { ...signed, signature: '' })).toBe(false);
    for (const other of [ours.self!.key, '', 'no key']) {
      expect(ours.verify(other, signed)).toBe(false);
    }
  });

  test('keeps its connection, and never looks up a name', async () => {
    const [channel, { address, port, seen }] = [openChannel(), await serve(echo)];
    expect(await channel.send(address, MESSAGE, 30_000)).toEqual(MESSAGE);
    await new Promise(setImmediate);
    expect(await channel.send(address, MESSAGE, 30_000)).toEqual(MESSAGE);
    expect(await channel.send(`localhost:${port}`, MESSAGE, 30_000)).toBeUndefined();
    expect(seen).toEqual({ connections: 1, requests: 2 });
  });

  test('sends again when a kept connection was closed under it', async () => {
    const { address, seen } = await serve((request, response) =>
      seen.requests === 1 && seen.connections === 1
        ? request.socket.destroy()
        : echo(request, response),
    );
    const channel = openChannel();
    await channel.send(address, MESSAGE, 30_000);
    await new Promise(setImmediate);
    expect(await channel.send(address, MESSAGE, 30_000)).toEqual(MESSAGE);
    expect(seen).toEqual({ connections: 2, requests: 3 });
  });

  const large = { ...MESSAGE, text: 'x'.repeat(MAX_MESSAGE_BYTES + 1) };
  const replies: Record<string, RequestListener> = {
    'a redirect': (_, response) => response.writeHead(307, { location: '/v1/peer' }).end(),
    'too large': (_, response) => response.writeHead(200, headersFor(large)).end(large.text),
    'of no stated length': (_, response) =>
      response.writeHead(200, { 'leasehold-signature': 'a' }).write('x'),
    'cut short': (_, response) =>
      response.writeHead(200, headersFor(MESSAGE)).write('x', () => response.destroy()),
    'never finished': (_, response) => response.writeHead(200, headersFor(MESSAGE)).write('x'),
    'never begun': () => {},
  };
  test.concurrent.each(Object.keys(replies))('takes no reply that is %s', async (kind) => {
    const { address, seen } = await serve(replies[kind]!);
    const timeoutMs = kind.startsWith('never') ? 2000 : 600_000;
    expect(await openChannel().send(address, MESSAGE, timeoutMs)).toBeUndefined();
    expect(seen.requests).toBe(1);
  });
});
