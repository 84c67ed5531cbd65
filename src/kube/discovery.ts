import { existsSync, readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { ConfigError, type Connection, bearerFrom } from './credentials.ts';
import type { Choice } from './kubeconfig.ts';
import { proxyFromEnv } from './proxy.ts';

export const SERVICE_ACCOUNT_DIR = '/var/run/secrets/kubernetes.io/serviceaccount';

export interface Search {
  readonly kubeconfig?: string | undefined;
  readonly context?: string | undefined;
  readonly env: NodeJS.ProcessEnv;
  readonly serviceAccountDir?: string;
}

function podNamespace(directory: string, env: NodeJS.ProcessEnv): string | undefined {
  const file = join(directory, 'namespace');
  return env.POD_NAMESPACE || (existsSync(file) && readFileSync(file, 'utf8').trim()) || undefined;
}

function inCluster(directory: string, env: NodeJS.ProcessEnv): Connection {
  const { KUBERNETES_SERVICE_HOST: host = '', KUBERNETES_SERVICE_PORT: port } = env;
  const server = URL.parse(`https://${host.includes(':') ? `[${host}]` : host}:${port}`);
  if (!server) {
    throw new ConfigError('KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not an address');
  }
  const caFile = join(directory, 'ca.crt');
  return {
    server,
    proxy: proxyFromEnv(server, env),
    loadCredentials: async () => ({
      headers: { authorization: await bearerFrom(join(directory, 'token')) },
      ca: existsSync(caFile) ? await readFile(caFile, 'utf8') : undefined,
    }),
  };
}

/** Loads the kubeconfig code only when needed, so that a pod never loads the YAML parser. */
async function choose(files: readonly string[], { context, env }: Search): Promise<Choice> {
  return (await import('./kubeconfig.ts')).chooseContext(files, context, env);
}

/** Finds the cluster in kubectl's order, without calling it. Throws `ConfigError` if there is none. */
export async function findCluster(search: Search): Promise<Connection> {
  const { kubeconfig, context, env, serviceAccountDir: account = SERVICE_ACCOUNT_DIR } = search;
  const usual = env.KUBECONFIG?.length
    ? env.KUBECONFIG.split(delimiter)
    : [join(env.HOME ?? homedir(), '.kube', 'config')];
  const files = kubeconfig ? [kubeconfig] : [...new Set(usual)].filter((file) => existsSync(file));
  if (context && files.length === 0) {
    throw new ConfigError(`--context needs a kubeconfig, and none is at ${usual.join(' or ')}`);
  }
  const choice = files.length > 0 ? await choose(files, search) : undefined;

  const tokenFile = join(account, 'token');
  const inPod = Boolean(env.KUBERNETES_SERVICE_HOST && env.KUBERNETES_SERVICE_PORT);
  const hasAccount = inPod && existsSync(tokenFile);
  // Even with another cluster's kubeconfig, kubectl in a pod defaults to the pod's namespace.
  const namespace = choice?.namespace ?? (hasAccount ? podNamespace(account, env) : undefined);

  if (choice && !choice.lack) return { ...(await choice.connect()), namespace };
  if (hasAccount) return { ...inCluster(account, env), namespace };
  if (env.KUBERNETES_MASTER) {
    return {
      ...(await (choice ?? (await choose([], search))).connect(env.KUBERNETES_MASTER)),
      namespace,
    };
  }
  if (choice) throw new ConfigError(choice.lack);
  throw new ConfigError(
    inPod
      ? `this pod has no service account token at ${tokenFile}: ` +
          'set automountServiceAccountToken: true, or pass --kubeconfig'
      : `no cluster found: there is no kubeconfig at ${usual.join(' or ')}, and this is not a pod. ` +
          'Pass --kubeconfig or set KUBECONFIG',
  );
}
