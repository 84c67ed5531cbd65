import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'vitest';
import { KubeClient } from '../../../src/kube/client.ts';
import { ConfigError } from '../../../src/kube/credentials.ts';
import { findCluster } from '../../../src/kube/discovery.ts';
import { findProgram, run, temporaryDirectory } from '../../support/index.ts';
import { CLUSTER_CA } from './pki.ts';
import { PORT } from './servers.ts';

export const KUBECTL = await findProgram('kubectl');
export const MAIN = `https://127.0.0.1:${PORT.main}`;
export const PLAIN = `http://127.0.0.1:${PORT.plain}`;
export const CA_DATA = btoa(CLUSTER_CA.cert);

type Content = string | Buffer | object;

/** In `env` and `kubeconfig`, `~` stands for the home directory. */
export interface Setup {
  /** `~/.kube/config`. */
  config?: Content;
  /** By their paths below the home directory. */
  files?: Record<string, Content>;
  env?: Record<string, string>;
  kubeconfig?: string;
  context?: string;
}

export function config({ cluster = {}, user = { token: 'one' } as object, context = {} } = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'main',
    contexts: [
      { name: 'main', context: { cluster: 'c', user: 'u', namespace: 'team', ...context } },
    ],
    clusters: [
      { name: 'c', cluster: { server: MAIN, 'certificate-authority-data': CA_DATA, ...cluster } },
    ],
    users: [{ name: 'u', user }],
  };
}

/** Writes a set-up's files, and gives an environment with none of the developer's own settings. */
export function prepare(setup: Setup) {
  const home = temporaryDirectory();
  const files = {
    ...(setup.config !== undefined && { '.kube/config': setup.config }),
    ...setup.files,
  };
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    const isRaw = typeof content === 'string' || Buffer.isBuffer(content);
    writeFileSync(join(home, name), isRaw ? content : JSON.stringify(content), { mode: 0o700 });
  }
  const expand = (text: string) => text.replaceAll('~', home);
  const env: NodeJS.ProcessEnv = {
    ...Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined])),
    PATH: process.env.PATH,
    HOME: home,
    KUBECONFIG: undefined,
    // Without it, a kubectl that finds no server would try whatever listens on port 8080.
    KUBERNETES_MASTER: PLAIN,
    ...Object.fromEntries(
      Object.entries(setup.env ?? {}).map(([name, value]) => [name, expand(value)]),
    ),
  };
  return {
    home,
    env,
    kubeconfig: setup.kubeconfig && expand(setup.kubeconfig),
    context: setup.context,
  };
}

export type Prepared = ReturnType<typeof prepare>;

/** What the server saw of kubectl's call, or why there was none. */
export async function byKubectl({ env, kubeconfig, context }: Prepared) {
  const flags = Object.entries({ kubeconfig, context }).flatMap(([name, value]) =>
    value === undefined ? [] : [`--${name}=${value}`],
  );
  const { code, stdout, stderr } = await run(KUBECTL, [...flags, 'create', 'token', 'probe'], {
    env,
  });
  return code === 0 ? JSON.parse(stdout) : { failed: stderr };
}

/** The same for Leasehold. */
export async function byLeasehold(search: Parameters<typeof findCluster>[0]) {
  try {
    const connection = await findCluster(search);
    const client = new KubeClient(connection);
    const resource = { group: '', version: 'v1', plural: 'serviceaccounts' };
    const target = { resource, namespace: connection.namespace ?? 'default' };
    const reply = await client.call<any>('create', target, { body: {}, timeoutMs: 60_000 });
    client.close();
    return reply.ok ? JSON.parse(reply.body.status.token) : { failed: reply.message };
  } catch (error) {
    if (error instanceof ConfigError) return { failed: error.message };
    throw error;
  }
}

/** Both must make the same call, which has the fields in `expected`. */
export async function expectSameCall(setup: Setup, expected: object) {
  const prepared = prepare(setup);
  const theirs = await byKubectl(prepared);
  expect(theirs.failed).toBeUndefined();
  expect(theirs).toMatchObject(expected);
  expect(await byLeasehold(prepared)).toEqual(theirs);
}

/** Neither may make a call, and Leasehold's message must have `cause` in it. */
export async function expectBothRefuse(setup: Setup, cause: string) {
  const prepared = prepare(setup);
  expect(await byKubectl(prepared)).toHaveProperty('failed');
  expect(await byLeasehold(prepared)).toEqual({ failed: expect.stringContaining(cause) });
}

export const EXEC_VERSION = 'client.authentication.k8s.io/v1beta1';

/** A shell command that prints a plugin's answer. */
export const printCredential = (status: object) =>
  `printf '%s' '${JSON.stringify({ apiVersion: EXEC_VERSION, kind: 'ExecCredential', status })}'`;

/** A user whose plugin is the shell script `script`. */
export const pluginUser = (script: string, more = {}) => ({
  exec: { apiVersion: EXEC_VERSION, command: 'sh', args: ['-c', script], ...more },
});
