import { resolve } from 'node:path';
import type { Authenticator } from '@kubernetes/client-node/dist/auth.js';
import { ConfigError, type Credentials } from './credentials.ts';

interface Exec {
  readonly apiVersion?: string;
  readonly command?: string;
  readonly env?: readonly { readonly name: string; readonly value: string }[] | null;
  readonly provideClusterInfo?: boolean;
}

/** The parts of a kubeconfig's user that name a source of credentials. */
export interface PluginUser {
  readonly exec?: Exec;
  readonly 'auth-provider'?: { readonly name?: string };
}

interface ClusterInfo {
  readonly server: string;
  readonly ca: string | undefined;
}

/** Adds what kubectl gives a plugin and client-node doesn't. */
function completed(exec: Exec, directory: string, { server, ca }: ClusterInfo): Exec {
  const cluster = {
    server,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
  };
  const info = {
    apiVersion: exec.apiVersion,
    kind: 'ExecCredential',
    spec: { interactive: false, ...(exec.provideClusterInfo ? { cluster } : {}) },
  };
  return {
    ...exec,
    command: exec.command?.includes('/') ? resolve(directory, exec.command) : exec.command,
    env: [...(exec.env ?? []), { name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }],
  };
}

async function newAuthenticator(user: PluginUser): Promise<Authenticator> {
  if (user.exec) return new (await import('@kubernetes/client-node/dist/exec_auth.js')).ExecAuth();
  return new (await import('@kubernetes/client-node/dist/oidc_auth.js')).OpenIDConnectAuth();
}

/** Credentials from an exec plugin or OIDC, through client-node, if the user has either. */
export function pluginCredentials(
  user: PluginUser,
  directory: string,
  cluster: ClusterInfo,
): ((refused: boolean) => Promise<Credentials>) | undefined {
  const authProvider = user['auth-provider'];
  if (!user.exec && !authProvider) return undefined;
  if (!user.exec && authProvider?.name !== 'oidc') {
    throw new ConfigError(
      `the kubeconfig's auth-provider "${authProvider?.name}" is not supported: use an exec plugin`,
    );
  }
  const subject = {
    name: 'user',
    authProvider,
    exec: user.exec && completed(user.exec, directory, cluster),
  };
  let authenticator: Authenticator | undefined;
  return async (refused) => {
    // An authenticator caches its result until it expires, so a refusal needs a new one.
    if (refused || !authenticator) authenticator = await newAuthenticator(user);
    const issued: { headers: Record<string, string>; cert?: string; key?: string } = {
      headers: {},
    };
    await authenticator.applyAuthentication(subject, issued);
    return issued;
  };
}
