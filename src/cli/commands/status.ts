import type { Command } from 'commander';
import {
  type LockFlags,
  type OutputFlags,
  examples,
  lockArgument,
  outputFlag,
  withLockFlags,
} from '../lock-flags.ts';

export interface StatusFlags extends LockFlags, OutputFlags {
  readonly allNamespaces?: boolean;
  readonly watch?: boolean;
}

export function register(program: Command): void {
  const command = program
    .command('status')
    .description('Show who holds each lock, since when, and who waits')
    .addArgument(lockArgument('[name]', 'one lock, in full'))
    .option('-A, --all-namespaces', 'list the locks of every namespace')
    .option('-w, --watch', 'go on, and print each change')
    .addOption(outputFlag());
  withLockFlags(command)
    .addHelpText(
      'after',
      examples(
        'leasehold status -A',
        'leasehold status nightly-report --watch',
        "leasehold status web -o json | jq -r '.holders[0].identity'",
      ),
    )
    .action(async (name: string | undefined, flags: StatusFlags) => {
      const { showStatus } = await import('../inspect/status.ts');
      await showStatus(name, flags);
    });
}
