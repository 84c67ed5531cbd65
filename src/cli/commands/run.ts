import { type Command, InvalidArgumentError } from 'commander';
import { LIMITS } from '../../protocol/limits.ts';
import { UsageError, duration, flag } from '../flags.ts';
import { type LockFlags, examples, lockArgument, textUpTo, withLockFlags } from '../lock-flags.ts';
import { type ParticipantFlags, withParticipantFlags } from '../participant.ts';

export interface RunFlags extends LockFlags, ParticipantFlags {
  readonly wait?: number;
  readonly shared?: boolean;
  readonly priority?: number;
  readonly value?: string;
  readonly supervise?: boolean;
  readonly leftoverTimeout: number;
}

function priority(text: string): number {
  const value = Number(text);
  if (/^[-+]?\d+$/.test(text.trim()) && (value | 0) === value) return value;
  throw new InvalidArgumentError('Write a whole number that fits in 32 bits.');
}

/** Without `--`, the `-n` of `run job tail -n 5` would be taken for our own. */
function expectSeparator(name: string, argv: readonly string[]): void {
  const separator = process.argv.indexOf('--');
  if (separator >= 0 && process.argv.length - separator - 1 === argv.length && argv[0]) return;
  throw new UsageError(`write the lock's name, "--" and the command: run ${name} -- COMMAND`);
}

export function register(program: Command): void {
  const command = program
    .command('run')
    .description('Run a command under a lock')
    .usage('[options] <name> -- <command...>')
    .addArgument(lockArgument('<name>'))
    .argument('<command...>', 'the program and its arguments')
    .addOption(
      flag('--wait <duration>', 'give up after this long; 0 tries once (default: none)', duration),
    )
    .option('--shared', 'hold it along with other shared holders')
    .addOption(flag('--priority <number>', 'higher goes first, under order: Priority', priority))
    .addOption(flag('--value <text>', 'shown to observers', textUpTo(LIMITS.valueBytes)))
    .option('--supervise', 'after a yield or a loss, wait for the lock and run the command again')
    .addOption(
      flag(
        '--leftover-timeout <duration>',
        'how long processes that outlive the command have until SIGKILL',
        duration,
        '10s',
      ),
    );
  withParticipantFlags(withLockFlags(command))
    .addHelpText(
      'after',
      `
The command gets LEASEHOLD_TOKEN, LEASEHOLD_DATA and LEASEHOLD_DATA_URL.
Exits with its code, or 75 if the lock is busy, 76 if it was lost, and 69 if the
cluster can't be reached.
${examples(
  'leasehold run migration -- ./migrate.sh',
  'leasehold run nightly-report --wait 0 -- ./report.sh',
  'leasehold run deploy --key staging --wait 10m -- make deploy',
  'leasehold run consumer --supervise -- python3 consumer.py',
)}`,
    )
    .action(async (name: string, argv: string[], flags: RunFlags) => {
      expectSeparator(name, argv);
      const { runCommand } = await import('../run/run.ts');
      await runCommand(name, argv, flags);
    });

  program
    .command('watchdog', { hidden: true })
    .argument('<leftover-timeout>', '', duration)
    .action(async (leftoverTimeoutMs: number) => {
      if (!process.send) throw new UsageError('only `leasehold run` starts the watchdog');
      const { runWatchdog } = await import('../run/watchdog.ts');
      runWatchdog(leftoverTimeoutMs);
    });
}
