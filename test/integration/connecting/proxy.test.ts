import { createServer } from 'node:http';
import { describe, expect, test } from 'vitest';
import { KubeClient } from '../../../src/kube/client.ts';
import { findCluster } from '../../../src/kube/discovery.ts';
import { MAIN, PLAIN, type Setup, byKubectl, byLeasehold, config, prepare } from './compare.ts';
import { HIDDEN_NAME, PORT, listen, secureServer, startProxies } from './servers.ts';

// The addresses 0.0.0.0 and :: lead to loopback, yet no proxy rule counts them as loopback.
const ADDRESS = `0.0.0.0:${PORT.main}`;
const ADDRESS_6 = `[::]:${PORT.ipv6}`;
const NAME = `${HIDDEN_NAME}:${PORT.main}`;

/** `$http`, `$https` and `$socks` stand for the proxies. `asked` is what one of them must hear. */
async function expectSameProxy(cluster: object, env: Setup['env'], asked: string | undefined) {
  const proxies = await startProxies();
  const text = JSON.stringify({ config: config({ cluster }), env });
  const prepared = prepare(
    JSON.parse(text.replaceAll(/\$(https?|socks)/g, (_, kind: 'http') => proxies[kind])),
  );
  const outcomes = [];
  for (const client of [byKubectl, byLeasehold]) {
    proxies.asked.clear();
    const { failed, ...call } = await client(prepared);
    // Only a proxy can reach the hidden name.
    if (asked || !text.includes(HIDDEN_NAME)) expect(failed).toBeUndefined();
    outcomes.push({ call, asked: [...proxies.asked] });
  }
  expect(outcomes[0]!.asked).toEqual(asked ? [asked] : []);
  expect(outcomes[1]).toEqual(outcomes[0]);
}

describe.concurrent('Leasehold uses the proxy that kubectl uses', () => {
  const exempting = (host: string, exempt: boolean, ...values: string[]) =>
    values.map((value) => [value, host, exempt] as const);

  test.each([
    ...exempting(
      ADDRESS,
      true,
      '*',
      '0.0.0.0',
      ADDRESS,
      '0.0.0.0/8',
      '0.1.2.3/8',
      'a.test, 0.0.0.0/32 ,',
      '::ffff:0.0.0.0',
    ),
    ...exempting(
      ADDRESS,
      false,
      '',
      '10.0.0.0/8',
      '0.0.0.0:1',
      '0.0.0.0/33',
      '0.0.*',
      '.0',
      '::/0',
      'a.test 0.0.0.0',
      'a.test;0.0.0.0',
    ),
    ...exempting(ADDRESS_6, true, '::', '0:0::0', ADDRESS_6, '::/64'),
    ...exempting(ADDRESS_6, false, 'fd00::/8', '[::]:1', '[::]', '0.0.0.0/0'),
    ...exempting(
      NAME,
      true,
      'example.test',
      '.example.test',
      '*.example.test',
      'CORP.Example.test',
      HIDDEN_NAME,
      `example.test:${PORT.main}`,
      'a.test,*',
    ),
    ...exempting(
      NAME,
      false,
      'ample.test',
      '*example.test',
      `.${HIDDEN_NAME}`,
      'example.test:1',
      'https://example.test',
      '0.0.0.0/0',
      '.',
      ':',
    ),
  ])('NO_PROXY=%s for %s', (NO_PROXY, host, exempt) =>
    expectSameProxy(
      { server: `https://${host}` },
      { HTTPS_PROXY: 'http://$http', NO_PROXY },
      exempt ? undefined : `http ${host}`,
    ),
  );

  test.each<[Setup['env'], string | undefined]>([
    [{ https_proxy: 'http://$http' }, 'http'],
    [{ HTTPS_PROXY: '$http' }, 'http'],
    [{ HTTPS_PROXY: 'HTTP://$http/' }, 'http'],
    [{ HTTPS_PROXY: 'bob:secret@$http' }, 'http bob:secret'],
    [{ HTTPS_PROXY: 'http://bob:p%40ss@$http' }, 'http bob:p@ss'],
    [{ HTTPS_PROXY: 'https://$https' }, 'https'],
    [{ HTTPS_PROXY: 'socks5://$socks' }, 'socks'],
    [{ HTTPS_PROXY: 'socks5h://bob:p%40ss@$socks' }, 'socks bob:p@ss'],
    [{ HTTPS_PROXY: 'http://$http', https_proxy: 'socks5://$socks' }, 'http'],
    [{ HTTPS_PROXY: '', https_proxy: 'socks5://$socks' }, 'socks'],
    [{ HTTP_PROXY: 'http://$http', ALL_PROXY: 'http://$http' }, undefined],
    [{ HTTPS_PROXY: '$http', NO_PROXY: '', no_proxy: '*' }, undefined],
    [{ HTTPS_PROXY: '$http', NO_PROXY: 'a.test', no_proxy: '*' }, 'http'],
    [{ HTTPS_PROXY: 'ftp://$http', NO_PROXY: '*' }, undefined],
  ])('%j', (env, proxy) =>
    expectSameProxy({ server: `https://${ADDRESS}` }, env, proxy && `${proxy} ${ADDRESS}`),
  );

  const plain = `0.0.0.0:${PORT.plain}`;
  test.each<[string, Setup['env'], string | undefined]>([
    [MAIN, { HTTPS_PROXY: '$http' }, undefined],
    [`https://localhost:${PORT.main}`, { HTTPS_PROXY: '$http' }, undefined],
    [`https://[::1]:${PORT.ipv6}`, { HTTPS_PROXY: '$http' }, undefined],
    [`http://${plain}`, { HTTPS_PROXY: '$http' }, undefined],
    [`http://${plain}`, { http_proxy: 'bob:secret@$http' }, `http bob:secret http://${plain}`],
    [`http://${plain}`, { HTTP_PROXY: 'socks5://$socks' }, `socks ${plain}`],
  ])('%s with %j', (server, env, asked) => expectSameProxy({ server }, env, asked));

  test.each([
    ['http://$http', MAIN, `http 127.0.0.1:${PORT.main}`],
    ['http://$http', PLAIN, `http ${PLAIN}`],
    ['https://bob:secret@$https', `https://${NAME}`, `https bob:secret ${NAME}`],
    ['socks5://$socks', `https://${NAME}`, `socks ${NAME}`],
    ['socks5://$socks', `https://[::1]:${PORT.ipv6}`, `socks ${'0.'.repeat(15)}1:${PORT.ipv6}`],
  ])('proxy-url %s beats the environment for %s', (url, server, asked) =>
    expectSameProxy(
      { server, 'proxy-url': url },
      { HTTPS_PROXY: 'https://$https', NO_PROXY: '*' },
      asked,
    ),
  );
});

test.each(['http', 'socks'] as const)(
  "the server's certificate is checked behind a proxy: %s",
  async (kind) => {
    const url = `${kind === 'http' ? 'http' : 'socks5'}://${(await startProxies())[kind]}`;
    const cluster = { server: `https://wrong.${HIDDEN_NAME}:${PORT.main}`, 'proxy-url': url };
    expect((await byLeasehold(prepare({ config: config({ cluster }) }))).failed).toContain(
      'altnames',
    );
  },
);

test("a proxy's refusal names the proxy, but not its password", async () => {
  const proxy = createServer().on('connect', (_, socket) => socket.end('HTTP/1.1 407 No\r\n\r\n'));
  const address = `127.0.0.1:${await listen(proxy)}`;
  const cluster = { 'proxy-url': `http://bob:secret@${address}` };
  expect(await byLeasehold(prepare({ config: config({ cluster }) }))).toEqual({
    failed: `cannot reach the API server at ${MAIN} through the proxy http://${address}: the proxy answered 407`,
  });
});

test.each(['http', 'https', 'socks'] as const)(
  'calls in a row share one tunnel: %s',
  async (kind) => {
    const url = `${kind.replace('socks', 'socks5')}://${(await startProxies())[kind]}`;
    const port = await listen(
      secureServer((request, response) => response.end(`${request.socket.remotePort}`)),
    );
    const cluster = { server: `https://127.0.0.1:${port}`, 'proxy-url': url };
    const client = new KubeClient(await findCluster(prepare({ config: config({ cluster }) })));
    const first = await client.getPath('/', { timeoutMs: 60_000 });
    expect(first.ok).toBe(true);
    expect(await client.getPath('/')).toEqual(first);
    client.close();
  },
);
