import { describe, expect, test } from 'vitest';
import { KubeClient } from '../../../src/kube/client.ts';
import { isTransient } from '../../../src/kube/failure.ts';
import { LEASES } from '../../../src/kube/resources.ts';
import { scriptedServer } from './api-server.ts';

const lease = { resource: LEASES, namespace: 'ns', name: 'a' };

describe.concurrent('calls', () => {
  test('calls in a row share one connection, and each is reported', async () => {
    const { calls, client } = await scriptedServer((response) => response.end('{"a":"é"}'));
    const reported: string[] = [];
    const kube = client({ onCall: (verb, code) => reported.push(`${verb} ${code}`) });
    expect(await kube.call('get', lease)).toEqual({ ok: true, body: { a: 'é' } });
    await kube.call('update', lease, { body: {} });
    expect(calls[1]!.port).toBe(calls[0]!.port);
    expect(reported).toEqual(['get 200', 'update 200']);
  });

  test('after a timeout, no connection that was idle is used again', async () => {
    const silent = new Set();
    const { calls, client } = await scriptedServer((response, { port }) => {
      if (!silent.has(port)) response.end('{}');
    });
    const kube = client();
    await Promise.all([1, 2, 3].map(() => kube.call('get', lease)));
    for (const { port } of calls) silent.add(port);
    expect(silent.size).toBe(3);
    expect(await kube.call('get', lease, { timeoutMs: 100 })).toMatchObject({ status: 0 });
    expect(await kube.call('get', lease)).toMatchObject({ ok: true });
  });

  test('an answer that stops halfway times out', async () => {
    const { client } = await scriptedServer((response) => response.write('{"a":'));
    expect(await client().call('get', lease, { timeoutMs: 300 })).toMatchObject({
      status: 0,
      message: expect.stringContaining('did not answer within 300 ms'),
    });
  });

  test.each([
    ['get', true, 3],
    ['update', false, 2],
  ] as const)(
    'on a connection that breaks as it is reused, a %s is repeated: %s',
    async (verb, ok, count) => {
      const { calls, client } = await scriptedServer((response) => {
        if (calls.length === 2) response.destroy();
        else response.end('{}');
      });
      const kube = client();
      await kube.call('get', lease);
      expect(await kube.call(verb, lease)).toMatchObject({ ok });
      expect(calls).toHaveLength(count);
    },
  );

  test.each([
    [429, '{"message":"slow down"}', { retryAfterMs: 3000 }],
    [
      502,
      '<html>\n\u001b[2JBad gateway',
      { message: 'the API server answered 502: <html> [2JBad gateway' },
    ],
    [200, '<html>', { status: 0 }],
  ])('a %i with %j is a transient failure', async (status, text, expected) => {
    const { client } = await scriptedServer((response) =>
      response.writeHead(status, { 'retry-after': '3' }).end(text),
    );
    const reply = await client().call('get', lease);
    expect(reply).toMatchObject(expected);
    expect(!reply.ok && isTransient(reply)).toBe(true);
  });

  test('a server that is not trusted gets no call', async () => {
    const { address, calls } = await scriptedServer((response) => response.end('{}'));
    const kube = new KubeClient({
      server: new URL(address),
      loadCredentials: async () => ({ headers: {} }),
    });
    expect(await kube.call('get', lease)).toMatchObject({
      message: expect.stringContaining('certificate'),
    });
    expect(calls).toEqual([]);
  });

  test('a name stays one segment of the path', async () => {
    const { calls, client } = await scriptedServer((response) => response.end('{}'));
    await client().call('get', { ...lease, name: '../x?y' });
    expect(calls[0]!.request.url).toMatch(/\/leases\/\.\.%2Fx%3Fy$/);
  });

  test('more watches than the pool has connections starve no call', async () => {
    const { client } = await scriptedServer((response, { url }) => {
      if (url.searchParams.has('watch')) response.flushHeaders();
      else response.end('{}');
    });
    const kube = client();
    const watch = () => kube.stream(lease, { query: { watch: 'true' }, timeoutMs: 30_000 });
    const watches = await Promise.all(Array.from({ length: 70 }, watch));
    expect(watches.every(({ ok }) => ok)).toBe(true);
    expect(await kube.call('get', lease)).toMatchObject({ ok: true });
  });

  test('closing fails the calls in flight', async () => {
    const { client } = await scriptedServer(() => kube.close());
    const kube: KubeClient = client();
    expect(await kube.call('get', lease)).toMatchObject({
      message: expect.stringContaining('closed'),
    });
  });
});
