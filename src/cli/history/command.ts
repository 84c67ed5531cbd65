import type { Command } from 'commander';
import {
  type LockFlags,
  type OutputFlags,
  examples,
  lockArgument,
  outputFlag,
  withLockFlags,
} from '../lock-flags.ts';

export function register(program: Command): void {
  const command = program
    .command('history')
    .description("Show a lock's last holds, and how each one ended")
    .addArgument(lockArgument('<name>'))
    .addOption(outputFlag());
  withLockFlags(command)
    .addHelpText(
      'after',
      examples(
        'leasehold history nightly-report',
        'leasehold history deploy --key staging -o json',
      ),
    )
    .action(async (name: string, flags: LockFlags & OutputFlags) => {
      const { showHistory } = await import('./history.ts');
      await showHistory(name, flags);
    });
}
