import type { Command } from 'commander';
import type { ClientOptions, KubeClient } from '../kube/client.ts';
import { UsageError, dnsLabel, flag } from './flags.ts';

export interface ClusterFlags {
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly namespace?: string;
}

export interface Cluster {
  readonly client: KubeClient;
  /** The namespace from the flag, or else the context's or the pod's, or else `default`. */
  readonly namespace: string;
}

/** Adds `--kubeconfig`, `--context` and `--namespace`. */
export function withClusterFlags(
  command: Command,
  namespaceHelp = "namespace of the locks (default: the pod's or context's)",
): Command {
  return command
    .option(
      '--kubeconfig <path>',
      "kubeconfig file (default: KUBECONFIG, ~/.kube/config, the pod's account)",
    )
    .option('--context <name>', 'kubeconfig context (default: the current one)')
    .addOption(flag('-n, --namespace <name>', namespaceHelp, dnsLabel));
}

/**
 * Finds the cluster as kubectl does. It makes no call, so it works while the API server is down. A
 * command waits here while its user signs in. The sidecar and the operator pass `serving` and don't
 * wait, because they must answer their probes meanwhile, and they retry a failed call anyway.
 */
export async function connect(flags: ClusterFlags, serving?: ClientOptions): Promise<Cluster> {
  const [{ KubeClient }, { ConfigError }, { findCluster }] = await Promise.all([
    import('../kube/client.ts'),
    import('../kube/credentials.ts'),
    import('../kube/discovery.ts'),
  ]);
  try {
    const { kubeconfig, context } = flags;
    const connection = await findCluster({ kubeconfig, context, env: process.env });
    const client = new KubeClient(connection, serving);
    if (!serving) await client.signIn();
    return { client, namespace: flags.namespace ?? connection.namespace ?? 'default' };
  } catch (error) {
    throw error instanceof ConfigError ? new UsageError(error.message) : error;
  }
}
