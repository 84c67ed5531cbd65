import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { type AddressInfo, createConnection } from 'node:net';
import { delimiter, dirname, join } from 'node:path';
import { pipeline } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { describe, expect, test } from 'vitest';
import { KubeClient } from '../../../src/kube/client.ts';
import { ConfigError } from '../../../src/kube/credentials.ts';
import { type Search, findCluster } from '../../../src/kube/discovery.ts';
import { temporaryDirectory } from '../../support/cleanup.ts';
import { TLS, scriptedServer } from './api-server.ts';

function directoryWith(files: Record<string, string | object>) {
  const directory = temporaryDirectory();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    const text = typeof content === 'string' ? content : JSON.stringify(content);
    writeFileSync(join(directory, name), text, { mode: 0o700 });
  }
  return directory;
}

function kubeconfig(server: string, user: object = {}, namespace = 'team') {
  return {
    'current-context': 'main',
    contexts: [{ name: 'main', context: { cluster: 'c', user: 'u', namespace } }],
    clusters: [{ name: 'c', cluster: { server, 'certificate-authority-data': btoa(TLS.cert) } }],
    users: [{ name: 'u', user }],
  };
}

/** Accepts one token, which the test may change. */
async function guardedServer(token: string) {
  const guard = { token };
  const server = await scriptedServer((response, { request }) =>
    response
      .writeHead(request.headers.authorization === `Bearer ${guard.token}` ? 200 : 401)
      .end('{}'),
  );
  return Object.assign(guard, server);
}

const connect = async (search: Search) => new KubeClient(await findCluster(search));
const home = (config: string | object, others = {}) => ({
  HOME: directoryWith({ '.kube/config': config, ...others }),
});

describe.concurrent('finding the cluster', () => {
  test('of several files the first wins, a missing one is skipped, and --kubeconfig beats all', async () => {
    const directory = directoryWith({
      first: {
        'current-context': 'main',
        clusters: [{ name: 'c', cluster: { server: 'https://127.0.0.1:1' } }],
      },
      second: { ...kubeconfig('https://127.0.0.1:2'), 'current-context': 'other' },
    });
    const KUBECONFIG = ['missing', 'first', 'second']
      .map((name) => join(directory, name))
      .join(delimiter);
    const merged = await findCluster({ env: { KUBECONFIG } });
    expect([merged.server.port, merged.namespace]).toEqual(['1', 'team']);
    const named = await findCluster({
      env: { KUBECONFIG },
      kubeconfig: join(directory, 'second'),
      context: 'main',
    });
    expect(named.server.port).toBe('2');
  });

  test.each<[string, () => Search]>([
    ['no cluster found', () => ({ env: { HOME: directoryWith({}) } })],
    [
      'cannot read the kubeconfig',
      () => ({ env: {}, kubeconfig: join(directoryWith({}), 'missing') }),
    ],
    ['cannot read the kubeconfig', () => ({ env: home('a: [') })],
    ['no current-context', () => ({ env: home('') })],
    [
      'no context named "typo"',
      () => ({ env: home(kubeconfig('https://127.0.0.1')), context: 'typo' }),
    ],
    ['no valid server URL', () => ({ env: home(kubeconfig('')) })],
    [
      'lost.key',
      () => ({ env: home(kubeconfig('https://127.0.0.1', { 'client-key': 'lost.key' })) }),
    ],
    [
      'automountServiceAccountToken',
      () => ({
        env: {
          HOME: directoryWith({}),
          KUBERNETES_SERVICE_HOST: '127.0.0.1',
          KUBERNETES_SERVICE_PORT: '1',
        },
        serviceAccountDir: directoryWith({}),
      }),
    ],
  ])('a bad set-up is explained: %s', async (said, search) => {
    const error = await findCluster(search()).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(ConfigError);
    expect(error.message).toContain(said);
  });
});

describe.concurrent('credentials', () => {
  test("a pod's token is read again when it has been replaced", async () => {
    const server = await guardedServer('one');
    const serviceAccountDir = directoryWith({
      token: 'one\n',
      'ca.crt': TLS.cert,
      namespace: 'team',
    });
    const env = {
      HOME: serviceAccountDir,
      KUBERNETES_SERVICE_HOST: '127.0.0.1',
      KUBERNETES_SERVICE_PORT: `${server.port}`,
    };
    expect((await findCluster({ env, serviceAccountDir })).namespace).toBe('team');
    const client = await connect({ env, serviceAccountDir });
    expect(await client.getPath('/version')).toMatchObject({ ok: true });
    server.token = 'two';
    expect(await client.getPath('/version')).toMatchObject({ status: 401 });
    writeFileSync(join(serviceAccountDir, 'token'), 'two');
    expect(await client.getPath('/version')).toMatchObject({ ok: true });
  });

  test("a tokenFile is relative to its kubeconfig, and a server's path is kept", async () => {
    const server = await guardedServer('one');
    const env = home(kubeconfig(`${server.address}/k8s/c-1/`, { tokenFile: 'token' }), {
      '.kube/token': 'one',
    });
    expect(await (await connect({ env })).getPath('/version')).toMatchObject({ ok: true });
    expect(server.calls[0]!.request.url).toBe('/k8s/c-1/version');
  });

  test('a client certificate is presented', async () => {
    const { address } = await scriptedServer(
      (response) =>
        response.end(
          JSON.stringify((response.socket as TLSSocket).getPeerX509Certificate()?.toString()),
        ),
      { requestCert: true, rejectUnauthorized: false },
    );
    const env = home(
      kubeconfig(address, {
        'client-certificate-data': btoa(TLS.cert),
        'client-key-data': btoa(TLS.key),
      }),
    );
    expect(await (await connect({ env })).getPath('/version')).toEqual({
      ok: true,
      body: TLS.cert,
    });
  });

  test('an exec plugin runs once, and again when its token is refused', async () => {
    const server = await guardedServer('run-1');
    const plugin = [
      '#!/bin/sh',
      'case "$KUBERNETES_EXEC_INFO" in *ExecCredential*) ;; *) exit 1;; esac',
      'echo >> "$0.runs"',
      `printf '{"status":{"token":"run-%d"}}' $(wc -l < "$0.runs")`,
    ].join('\n');
    const env = home(kubeconfig(server.address, { exec: { command: './plugin' } }), {
      '.kube/plugin': plugin,
    });
    const client = await connect({ env });
    const calls = await Promise.all([1, 2, 3].map(() => client.getPath('/version')));
    expect(calls.map(({ ok }) => ok)).toEqual([true, true, true]);
    server.token = 'run-2';
    expect(await client.getPath('/version')).toMatchObject({ ok: true });
  });

  test("a plugin's failure is reported in its own words", async () => {
    const server = await guardedServer('any');
    const exec = { command: 'sh', args: ['-c', 'echo log in first >&2; exit 1'] };
    const client = await connect({ env: home(kubeconfig(server.address, { exec })) });
    expect(await client.getPath('/version')).toMatchObject({
      message: expect.stringContaining('log in first'),
    });
  });

  test('proxy-url carries the calls', async () => {
    const server = await guardedServer('one');
    const tunnels: unknown[] = [];
    const proxy = createServer().on('connect', (request, socket) => {
      tunnels.push(request.url);
      const upstream = createConnection(server.port, '127.0.0.1');
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(socket, upstream, socket, () => {});
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    const config = kubeconfig(server.address, { token: 'one' });
    Object.assign(config.clusters[0]!.cluster, {
      'proxy-url': `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
    });
    const client = await connect({ env: home(config) });
    expect(await client.getPath('/version')).toMatchObject({ ok: true });
    expect(tunnels).toEqual([`127.0.0.1:${server.port}`]);
    client.close();
    proxy.close();
  });
});
