import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { authorizationIn, basicAuthorization } from './address.ts';
import { ConfigError, type Connection, type Credentials, messageOf } from './credentials.ts';
import type { Entry } from './kubeconfig-file.ts';
import type { Cluster, User } from './kubeconfig-shape.ts';

type Source = Connection['loadCredentials'];

/** Node sends each character of a header as one byte, and the API server reads UTF-8. */
function asHeader(text: string | null): string {
  return Buffer.from(text ?? '').toString('latin1');
}

function impersonation({ name, value: user }: Entry<User>): Credentials['headers'] {
  const headers: Record<string, string[]> = {};
  const add = (suffix: string, values?: readonly string[] | null): void => {
    if (values?.length) (headers[`impersonate-${suffix}`] ??= []).push(...values.map(asHeader));
  };
  if (user['as-uid']) add('uid', [user['as-uid']]);
  add('group', user['as-groups']);
  for (const [key, values] of Object.entries(user['as-user-extra'] ?? {})) {
    const escaped = encodeURIComponent(key).replaceAll('(', '%28').replaceAll(')', '%29');
    add(`extra-${escaped.toLowerCase()}`, values);
  }
  if (user.as) add('user', [user.as]);
  else if (Object.keys(headers).length > 0) {
    throw new ConfigError(
      `the kubeconfig's user "${name}" has as-groups, as-uid or as-user-extra, which need "as"`,
    );
  }
  return headers;
}

function readBeside({ path }: Entry<unknown>, file: string): Promise<string> {
  return readFile(resolve(dirname(path), file), 'utf8');
}

async function pem(
  entry: Entry<unknown>,
  data?: string,
  file?: string,
): Promise<string | undefined> {
  if (data) return Buffer.from(data, 'base64').toString();
  return file ? readBeside(entry, file) : undefined;
}

/**
 * The user's Authorization header. `tokenFile` takes precedence over `token`, which is used while
 * the file is missing or empty.
 */
async function authorizationOf(entry: Entry<User>): Promise<string | undefined> {
  const { token, tokenFile, username, password } = entry.value;
  let inFile = '';
  try {
    if (tokenFile) inFile = (await readBeside(entry, tokenFile)).trim();
  } catch (error) {
    if (!token) throw error;
  }
  const bearer = inFile || token?.trim();
  if (bearer) return `Bearer ${bearer}`;
  if (tokenFile) throw new Error(`${tokenFile} is empty`);
  return username ? basicAuthorization(username, password ?? '') : undefined;
}

async function staticCredentials(user: Entry<User>, cluster: Entry<Cluster>): Promise<Credentials> {
  const authorization = await authorizationOf(user);
  const [{ value: own }, { value: server }] = [user, cluster];
  return {
    headers: authorization ? { authorization } : {},
    ca: await pem(cluster, server['certificate-authority-data'], server['certificate-authority']),
    cert: await pem(user, own['client-certificate-data'], own['client-certificate']),
    key: await pem(user, own['client-key-data'], own['client-key']),
  };
}

/** The exec plugin or OIDC provider, unless the user's own credentials take its place. */
async function issuerOf(
  user: Entry<User>,
  cluster: Entry<Cluster>,
  own: Credentials,
  env: NodeJS.ProcessEnv,
): Promise<Source | undefined> {
  const { exec, 'auth-provider': provider } = user.value;
  if (own.headers.authorization) return undefined;
  if (exec) {
    if (own.cert && own.key) return undefined;
    const { execCredentials } = await import('./exec.ts');
    return execCredentials({ ...user, value: exec }, cluster.value, own.ca, env);
  }
  if (!provider) return undefined;
  if (provider.name === 'oidc') return (await import('./oidc.ts')).oidcCredentials(user, env);
  throw new ConfigError(
    `the kubeconfig's auth-provider "${provider.name ?? ''}" is not supported: use an exec plugin`,
  );
}

/** The source of a kubeconfig user's credentials. It reads their files anew each time. */
export async function credentialsOf(
  user: Entry<User>,
  cluster: Entry<Cluster>,
  server: URL,
  env: NodeJS.ProcessEnv,
): Promise<Source> {
  const inUrl = authorizationIn(server);
  const always = { ...impersonation(user), ...(inUrl && { authorization: inUrl }) };
  // No token is sent over plain HTTP, where anyone on the way could read it.
  if (server.protocol === 'http:') return () => Promise.resolve({ headers: always });

  const first = await staticCredentials(user, cluster).catch((error: unknown) => {
    throw new ConfigError(`cannot read a file that the kubeconfig names: ${messageOf(error)}`);
  });
  const issuer = await issuerOf(user, cluster, first, env);
  return async (refused) => {
    const own = await staticCredentials(user, cluster);
    const issued = await issuer?.(refused);
    return { ...own, ...issued, headers: { ...own.headers, ...issued?.headers, ...always } };
  };
}
