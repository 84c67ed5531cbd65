import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { parse } from 'yaml';
import {
  ConfigError,
  type Connection,
  type Credentials,
  bearerFrom,
  messageOf,
} from './credentials.ts';
import { type PluginUser, pluginCredentials } from './plugins.ts';

// client-node's own loader is of no use here: it loads every generated API, lets the last of
// several files win where kubectl lets the first, and does not know `tokenFile`.

interface Cluster {
  readonly server?: string;
  readonly 'certificate-authority'?: string;
  readonly 'certificate-authority-data'?: string;
  readonly 'insecure-skip-tls-verify'?: boolean;
  readonly 'tls-server-name'?: string;
  readonly 'proxy-url'?: string;
}

interface User extends PluginUser {
  readonly token?: string;
  readonly tokenFile?: string;
  readonly username?: string;
  readonly password?: string;
  readonly as?: string;
  readonly 'client-certificate'?: string;
  readonly 'client-certificate-data'?: string;
  readonly 'client-key'?: string;
  readonly 'client-key-data'?: string;
}

interface Sections {
  readonly cluster: Cluster;
  readonly user: User;
  readonly context: { readonly cluster?: string; readonly user?: string; namespace?: string };
}

interface File {
  readonly path: string;
  readonly content: Readonly<Record<string, unknown>>;
}

/** An entry, and the directory that its relative paths start from. */
interface Located<T> {
  readonly value: T;
  readonly directory: string;
}

function load(path: string): File {
  try {
    const content: unknown = parse(readFileSync(path, 'utf8'), { logLevel: 'error' }) ?? {};
    if (typeof content !== 'object') throw new Error('it is not a YAML mapping');
    return { path, content: content as File['content'] };
  } catch (error) {
    throw new ConfigError(`cannot read the kubeconfig ${path}: ${messageOf(error)}`);
  }
}

function find<K extends keyof Sections>(
  files: readonly File[],
  section: K,
  name: string | undefined,
): Located<Sections[K]> {
  for (const { path, content } of files) {
    const entries = content[`${section}s`];
    if (!Array.isArray(entries)) continue;
    const entry = (entries as (Partial<Sections & { name: string }> | null)[]).find(
      (candidate) => candidate?.name === name,
    );
    if (entry) return { value: (entry[section] ?? {}) as Sections[K], directory: dirname(path) };
  }
  const paths = files.map((file) => file.path).join(', ');
  throw new ConfigError(`the kubeconfig ${paths} has no ${section} named "${name ?? ''}"`);
}

async function pem(directory: string, data?: string, file?: string): Promise<string | undefined> {
  if (data) return Buffer.from(data, 'base64').toString();
  return file ? readFile(resolve(directory, file), 'utf8') : undefined;
}

async function staticCredentials(
  { value: cluster, directory: clusterDirectory }: Located<Cluster>,
  { value: user, directory }: Located<User>,
): Promise<Credentials> {
  const headers: Record<string, string> = {};
  if (user.tokenFile) headers.authorization = await bearerFrom(resolve(directory, user.tokenFile));
  else if (user.token) headers.authorization = `Bearer ${user.token}`;
  else if (user.username) {
    const pair = Buffer.from(`${user.username}:${user.password ?? ''}`);
    headers.authorization = `Basic ${pair.toString('base64')}`;
  }
  if (user.as) headers['impersonate-user'] = user.as;
  return {
    headers,
    ca: await pem(
      clusterDirectory,
      cluster['certificate-authority-data'],
      cluster['certificate-authority'],
    ),
    cert: await pem(directory, user['client-certificate-data'], user['client-certificate']),
    key: await pem(directory, user['client-key-data'], user['client-key']),
  };
}

function proxyFor(cluster: Cluster, server: URL, env: NodeJS.ProcessEnv): Connection['proxyEnv'] {
  const named = cluster['proxy-url'];
  if (!named && /^(localhost|127\.[\d.]+|\[::1\])$/.test(server.hostname)) return undefined;
  const proxy = named || env.HTTPS_PROXY || env.https_proxy;
  if (!proxy) return undefined;
  if (!/^https?:$/.test(URL.parse(proxy)?.protocol ?? '')) {
    throw new ConfigError(`${named ? 'proxy-url' : 'HTTPS_PROXY'} must be an http or https URL`);
  }
  return named
    ? { HTTPS_PROXY: proxy, HTTP_PROXY: proxy }
    : { HTTPS_PROXY: proxy, NO_PROXY: env.NO_PROXY ?? env.no_proxy };
}

/** Merges `paths` as kubectl does: the first file to set a value, or to name an entry, wins. */
export async function fromKubeconfig(
  paths: readonly string[],
  contextName: string | undefined,
  env: NodeJS.ProcessEnv,
): Promise<Connection> {
  const files = paths.map(load);
  const chosen = contextName ?? files.map((file) => file.content['current-context']).find(Boolean);
  if (typeof chosen !== 'string') {
    throw new ConfigError(
      `the kubeconfig ${paths.join(', ')} has no current-context: pass --context`,
    );
  }
  const context = find(files, 'context', chosen).value;
  const cluster = find(files, 'cluster', context.cluster);
  const user = context.user ? find(files, 'user', context.user) : { value: {}, directory: '.' };

  const address = cluster.value.server ?? '';
  const server = URL.parse(/^\w+:\/\//.test(address) ? address : `https://${address}`);
  if (!server || !/^https?:$/.test(server.protocol)) {
    throw new ConfigError(`the kubeconfig's cluster "${context.cluster}" has no valid server URL`);
  }
  const base = await staticCredentials(cluster, user).catch((error: unknown) => {
    throw new ConfigError(`cannot read a file that the kubeconfig names: ${messageOf(error)}`);
  });
  const plugin = pluginCredentials(user.value, user.directory, { server: address, ca: base.ca });
  return {
    server,
    namespace: context.namespace || undefined,
    tlsServerName: cluster.value['tls-server-name'],
    skipTlsVerify: cluster.value['insecure-skip-tls-verify'] === true,
    proxyEnv: proxyFor(cluster.value, server, env),
    async loadCredentials(refused) {
      const fixed = await staticCredentials(cluster, user);
      if (!plugin || fixed.headers.authorization) return fixed;
      const issued = await plugin(refused);
      return { ...fixed, ...issued, headers: { ...fixed.headers, ...issued.headers } };
    },
  };
}
