import { existsSync, readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { ConfigError, type Connection, bearerFrom } from './credentials.ts';

export const SERVICE_ACCOUNT_DIR = '/var/run/secrets/kubernetes.io/serviceaccount';

export interface Search {
  readonly kubeconfig?: string | undefined;
  readonly context?: string | undefined;
  readonly env: NodeJS.ProcessEnv;
  readonly serviceAccountDir?: string;
}

function inCluster(host: string, port: string, directory: string): Connection {
  const tokenFile = join(directory, 'token');
  if (!existsSync(tokenFile)) {
    throw new ConfigError(
      `this pod has no service account token at ${tokenFile}: ` +
        'set automountServiceAccountToken: true, or pass --kubeconfig',
    );
  }
  const namespaceFile = join(directory, 'namespace');
  return {
    server: new URL(`https://${host.includes(':') ? `[${host}]` : host}:${port}`),
    namespace: existsSync(namespaceFile) ? readFileSync(namespaceFile, 'utf8').trim() : undefined,
    loadCredentials: async () => ({
      headers: { authorization: await bearerFrom(tokenFile) },
      ca: await readFile(join(directory, 'ca.crt'), 'utf8'),
    }),
  };
}

/** Finds the cluster in kubectl's order, without calling it. Throws `ConfigError` if there is none. */
export async function findCluster(search: Search): Promise<Connection> {
  const { kubeconfig, context, env } = search;
  const listed = env.KUBECONFIG?.split(delimiter).filter((file) => file !== '') ?? [];
  const usual = listed.length > 0 ? listed : [join(env.HOME ?? homedir(), '.kube', 'config')];
  const files = kubeconfig === undefined ? usual.filter((file) => existsSync(file)) : [kubeconfig];
  if (files.length > 0) {
    // A pod has no kubeconfig, and so never pays for the YAML parser.
    const { fromKubeconfig } = await import('./kubeconfig.ts');
    return fromKubeconfig(files, context, env);
  }
  if (context !== undefined) {
    throw new ConfigError(`--context needs a kubeconfig, and none is at ${usual.join(' or ')}`);
  }
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  if (host && port) return inCluster(host, port, search.serviceAccountDir ?? SERVICE_ACCOUNT_DIR);
  throw new ConfigError(
    `no cluster found: there is no kubeconfig at ${usual.join(' or ')}, and this is not a pod. ` +
      'Pass --kubeconfig or set KUBECONFIG',
  );
}
