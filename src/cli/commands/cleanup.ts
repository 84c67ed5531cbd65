import type { Command } from 'commander';
import { type ClusterFlags, withClusterFlags } from '../cluster.ts';
import { dnsLabel, duration, flag, repeated } from '../flags.ts';

export interface CleanupFlags extends ClusterFlags {
  readonly watchNamespace?: readonly string[];
  readonly timeout: number;
}

export function register(program: Command): void {
  const command = program
    .command('cleanup')
    .description('Before uninstalling: wait out the holders, then remove finalizers and labels');
  withClusterFlags(command, 'clean up only this namespace (default: all)')
    .addOption(flag('--watch-namespace <name>', 'the same; may be repeated', repeated(dnsLabel)))
    .addOption(flag('--timeout <duration>', 'how long to wait for holders', duration, '5m'))
    .action(async (flags: CleanupFlags) => {
      const { runCleanup } = await import('../run-cleanup.ts');
      await runCleanup(flags);
    });
}
