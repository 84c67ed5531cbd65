import type { Command } from 'commander';
import { UsageError, duration, flag } from '../flags.ts';
import { type LockFlags, examples, lockArgument, withLockFlags } from '../lock-flags.ts';
import { identity } from '../participant.ts';

export interface RevokeFlags extends LockFlags {
  readonly holder?: string;
  readonly wait?: number;
  /** Of `transfer`. */
  readonly to?: string;
}

function complete(command: Command, awaited: string, help: string): void {
  command
    .addArgument(lockArgument('<name>'))
    .addOption(flag('--holder <identity>', 'ask only this holder (default: all)', identity))
    .addOption(flag('--wait <duration>', `wait this long until ${awaited}`, duration));
  withLockFlags(command)
    .addHelpText('after', help)
    .action(async (name: string, flags: RevokeFlags) => {
      // Commander's own check comes before LEASEHOLD_TO is read.
      if (command.name() === 'transfer' && flags.to === undefined) {
        throw new UsageError(`name the next holder with --to. See: leasehold status ${name}`);
      }
      const { revoke } = await import('../revoke.ts');
      await revoke(name, flags);
    });
}

export function register(program: Command): void {
  complete(
    program.command('revoke').description("Ask a lock's holders to yield"),
    'they have let go',
    examples('leasehold revoke nightly-report', 'leasehold revoke pool --holder web-2 --wait 1m'),
  );
  complete(
    program
      .command('transfer')
      .description("Ask a lock's holders to yield, and name the waiter that is next")
      .addOption(flag('--to <identity>', 'the waiter; required', identity)),
    'that waiter holds it',
    examples('leasehold transfer consumer --to worker-1 --wait 1m'),
  );
}
