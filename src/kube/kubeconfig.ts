import { ConfigError, type Connection, type Route } from './credentials.ts';
import { type Entry, type File, findEntry, readKubeconfig } from './kubeconfig-file.ts';
import { type Cluster, isTrue } from './kubeconfig-shape.ts';
import { parseProxy, proxyFromEnv } from './proxy.ts';
import { credentialsOf } from './user.ts';

// client-node's own loader is of no use here: it loads every generated API, lets the last of
// several files win where kubectl lets the first, and does not know `tokenFile`.

/** What the chosen context says. One that names no server can still name the namespace. */
export interface Choice {
  readonly namespace: string | undefined;
  /** Why the context gives no server, if it gives none. */
  readonly lack: string | undefined;
  /** `fallback` is the server to use if the context gives none. */
  connect(fallback?: string): Promise<Connection>;
}

function routeTo(address: string, cluster: Entry<Cluster>, env: NodeJS.ProcessEnv): Route {
  const { value } = cluster;
  const skipTlsVerify = isTrue(value['insecure-skip-tls-verify']);
  // kubectl takes an address without a scheme as plain HTTP. Here it means HTTPS if the cluster has
  // TLS settings.
  const hasTls =
    skipTlsVerify || value['certificate-authority'] || value['certificate-authority-data'];
  const server = URL.parse(
    address.includes('://') ? address : `${hasTls ? 'https' : 'http'}://${address}`,
  );
  if (!server || !/^https?:$/.test(server.protocol)) {
    const source = value.server
      ? `the kubeconfig's cluster "${cluster.name}"`
      : 'KUBERNETES_MASTER';
    throw new ConfigError(`${source} has no valid server URL`);
  }
  const named = value['proxy-url'];
  return {
    server,
    tlsServerName: value['tls-server-name'],
    skipTlsVerify,
    proxy: named ? parseProxy(named, 'proxy-url') : proxyFromEnv(server, env),
  };
}

function currentContext(files: readonly File[]): string {
  const name = files.map((file) => file.content['current-context']).find(Boolean) ?? '';
  if (typeof name === 'string') return name;
  throw new ConfigError("the kubeconfig's current-context must be text");
}

/** Merges `paths` as kubectl does: the first file to set a value, or to name an entry, wins. */
export function chooseContext(
  paths: readonly string[],
  contextName: string | undefined,
  env: NodeJS.ProcessEnv,
): Choice {
  const files = paths.map(readKubeconfig);
  const hasNo = (what: string): string => `the kubeconfig ${paths.join(', ')} has no ${what}`;
  const chosen = contextName || currentContext(files);
  const context = findEntry(files, 'context', chosen)?.value;
  if (chosen && !context) throw new ConfigError(hasNo(`context named "${chosen}"`));
  const cluster = findEntry(files, 'cluster', context?.cluster);
  const user = findEntry(files, 'user', context?.user);

  const lack = (): string | undefined => {
    if (cluster?.value.server) return undefined;
    if (cluster) return `the kubeconfig's cluster "${cluster.name}" has no valid server URL`;
    return hasNo(
      context ? `cluster named "${context.cluster ?? ''}"` : 'current-context: pass --context',
    );
  };
  return {
    namespace: context?.namespace || undefined,
    lack: lack(),
    async connect(fallback = '') {
      const blank = { name: '', value: {}, path: '' };
      const route = routeTo(cluster?.value.server || fallback, cluster ?? blank, env);
      if (context?.user && !user && route.server.protocol === 'https:') {
        throw new ConfigError(hasNo(`user named "${context.user}"`));
      }
      const loadCredentials = await credentialsOf(
        user ?? blank,
        cluster ?? blank,
        route.server,
        env,
      );
      return { ...route, loadCredentials };
    },
  };
}
