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
  /** From the flag, else the context's or the pod's, else `default`. */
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

/** Finds the cluster as kubectl does. It makes no call, so it works while the API server is down. */
export async function connect(flags: ClusterFlags, options?: ClientOptions): Promise<Cluster> {
  const [{ KubeClient }, { ConfigError }, { findCluster }] = await Promise.all([
    import('../kube/client.ts'),
    import('../kube/credentials.ts'),
    import('../kube/discovery.ts'),
  ]);
  try {
    const { kubeconfig, context } = flags;
    const connection = await findCluster({ kubeconfig, context, env: process.env });
    return {
      client: new KubeClient(connection, options),
      namespace: flags.namespace ?? connection.namespace ?? 'default',
    };
  } catch (error) {
    throw error instanceof ConfigError ? new UsageError(error.message) : error;
  }
}
