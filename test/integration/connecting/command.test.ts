import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { CALL } from '../../../src/cli/locks.ts';
import {
  eventually,
  executable,
  freshNamespace,
  run,
  runLeasehold,
  sharedCluster,
  startLeasehold,
  startSidecar,
} from '../../support/index.ts';
import {
  KUBECTL,
  byKubectl,
  byLeasehold,
  config,
  pluginUser,
  prepare,
  printCredential,
} from './compare.ts';
import { startProxies } from './servers.ts';

const { server, ca, token } = sharedCluster().access;
const SIGNS_IN = printCredential({ token });

/** A set-up for the real API server, in a fresh namespace. */
async function real(user: object, cluster = {}, more = {}) {
  const ns = await freshNamespace();
  const fields = { server, 'certificate-authority-data': btoa(ca), ...cluster };
  return {
    ns,
    ...prepare({
      config: config({ cluster: fields, user, context: { namespace: ns.name } }),
      ...more,
    }),
  };
}

describe.concurrent('the built program, on a real API server', () => {
  test('has the rights of the groups that it impersonates, through SOCKS', async () => {
    const proxies = await startProxies();
    const user = {
      token,
      as: 'zoë',
      'as-uid': '7',
      'as-groups': ['a, b', 'équipe'],
      'as-user-extra': { 'example.test/scope': ['x'] },
    };
    const { ns, env } = await real(user, { 'proxy-url': `socks5://${proxies.socks}` });
    expect((await runLeasehold(['status'], { env })).stderr).toContain('to zoë');
    expect([...proxies.asked]).toEqual([`socks ${new URL(server).host}`]);

    const metadata = { name: 'locks' };
    await ns.create('roles', {
      metadata,
      rules: [{ apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['*'] }],
    });
    await ns.create('rolebindings', {
      metadata,
      roleRef: { kind: 'Role', ...metadata },
      subjects: [{ kind: 'Group', name: 'équipe' }],
    });
    await eventually(
      async () => (await run(KUBECTL, ['auth', 'can-i', 'list', 'leases'], { env })).code === 0,
    );
    expect(await runLeasehold(['run', 'job', '--', 'true'], { env })).toMatchObject({ code: 0 });
    expect(await ns.get('leases', 'job')).toBeDefined();
  });

  test('trusts SSL_CERT_FILE when the kubeconfig has no CA', async () => {
    const more = { files: { ca }, env: { SSL_CERT_FILE: '~/ca' } };
    const { env } = await real({ token }, { 'certificate-authority-data': undefined }, more);
    expect(await run(KUBECTL, ['get', '--raw=/version'], { env })).toMatchObject({ code: 0 });
    expect(await runLeasehold(['status'], { env })).toMatchObject({ code: 0 });
  });

  test("shows a plugin's prompt, and waits longer for the person than for a call", async () => {
    const waits = 'until [ -e "$HOME/done" ]; do [ -d "$HOME" ] || exit 1; sleep 0.2; done';
    const { env, home } = await real(pluginUser(`echo Type WXYZ >&2; ${waits}; ${SIGNS_IN}`));
    const command = startLeasehold(['status'], { env });
    const printed = (text: string) => command.lines.filter((line) => line.includes(text));
    await command.until('prompted', () => printed('Type WXYZ').length > 0);
    await sleep(CALL.timeoutMs + 500);
    writeFileSync(join(home, 'done'), '');
    await eventually(() => printed('No locks').length > 0);
    expect(printed('Type WXYZ')).toHaveLength(1);
  });

  test('gives a plugin the terminal', async () => {
    const script = `[ -t 0 ] && [ -t 2 ] && read code && [ "$code" = 1234 ] && case $KUBERNETES_EXEC_INFO in *'"interactive":true'*) ${SIGNS_IN};; esac`;
    const { env } = await real(pluginUser(script));
    const command = [process.execPath, executable(), 'status'];
    const args =
      process.platform === 'darwin'
        ? ['-q', '/dev/null', ...command]
        : ['-qec', command.map((word) => `'${word}'`).join(' '), '/dev/null'];
    expect((await run('script', args, { env, input: '1234\n' })).stdout).toContain('No locks');
  });

  test("leaves piped input to run's command, and doesn't wait for what a plugin started", async () => {
    const browser = '(while [ -d "$HOME" ]; do sleep 1; done) >/dev/null &';
    const { env } = await real(pluginUser(`${browser} cat; ${SIGNS_IN}`));
    expect(await runLeasehold(['run', 'job', '--', 'cat'], { env, input: 'mine' })).toMatchObject({
      code: 0,
      stdout: 'mine',
    });
  });

  test('asks only once when a sign-in fails', async () => {
    const { env, home } = await real(
      pluginUser('echo >> "$HOME/runs"; echo wrong code >&2; exit 3'),
    );
    expect((await runLeasehold(['status'], { env })).stderr).toContain('ended with 3: wrong code');
    expect(readFileSync(join(home, 'runs'), 'utf8')).toBe('\n');
  });

  test('a sidecar starts while its plugin hangs', async () => {
    const { env, home } = await real(pluginUser('while [ -d "$HOME" ]; do sleep 1; done'));
    const sidecar = await startSidecar({
      kubeconfig: join(home, '.kube/config'),
      env: { HOME: env.HOME },
    });
    expect((await sidecar.api.get('/v1/holds')).status).toBe(200);
  });
});

test('a plugin is told what kubectl tells it about the cluster', async () => {
  const extension = { audience: 'shop', port: 8443, strict: true, unset: null };
  const cluster = {
    'tls-server-name': 'api.example.test',
    'disable-compression': true,
    extensions: [{ name: 'client.authentication.k8s.io/exec', extension }],
  };
  const script = `printf %s "$KUBERNETES_EXEC_INFO" > "$HOME/info"; ${printCredential({ token: 'one' })}`;
  const prepared = prepare({
    config: config({ cluster, user: pluginUser(script, { provideClusterInfo: true }) }),
  });
  const told = [];
  for (const client of [byLeasehold, byKubectl]) {
    await client(prepared);
    told.push(JSON.parse(readFileSync(join(prepared.home, 'info'), 'utf8')));
  }
  expect(told[0].spec.cluster.config).toEqual(extension);
  expect(told[0]).toEqual(told[1]);
});
