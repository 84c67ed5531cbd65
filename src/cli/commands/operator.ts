import { type Command, InvalidArgumentError } from 'commander';
import { LEASE_DURATION_SECONDS } from '../../protocol/limits.ts';
import { withClusterFlags } from '../cluster.ts';
import { dnsLabel, duration, flag, repeated } from '../flags.ts';
import type { OperatorFlags } from '../operator.ts';
import { logLevelFlag, metricsListenFlag } from '../serving.ts';

function leaseDuration(text: string): number {
  const { min, max } = LEASE_DURATION_SECONDS;
  const ms = duration(text);
  if (ms >= min * 1000 && ms <= max * 1000) return ms;
  throw new InvalidArgumentError(`It must be from ${min}s to ${max}s.`);
}

/** Any sooner, and a new Lease could be deleted before its first grant, again and again. */
function idleTime(text: string): number {
  const ms = duration(text);
  if (ms >= 1000) return ms;
  throw new InvalidArgumentError('It must be 1s or more.');
}

function count(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Write a whole number.');
}

export function register(program: Command): void {
  const command = program
    .command('operator')
    .description('Put DistributedLocks in force, report on them, and clean up after them');
  withClusterFlags(command, "namespace of the operator's own Lease")
    .addOption(
      flag(
        '--watch-namespace <name>',
        'manage only this namespace; may be repeated (default: all)',
        repeated(dnsLabel),
      ),
    )
    .addOption(metricsListenFlag())
    .addOption(logLevelFlag())
    .option('--identity <name>', "this replica's name in its election (default: the host's name)")
    .addOption(
      flag('--lease-name <name>', "the operator's own Lease", dnsLabel, 'leasehold-operator'),
    )
    .addOption(
      flag('--lease-duration <duration>', "of the operator's own election", leaseDuration, '15s'),
    )
    .addOption(
      flag(
        '--collect-after <duration>',
        'how long an undeclared or key Lease stays once it is idle',
        idleTime,
        '30s',
      ),
    )
    .addOption(
      flag(
        '--metrics-max-locks <count>',
        'locks with series of their own; the rest share one',
        count,
        '1000',
      ),
    )
    .option('--disable-holder-labels', 'ignore labelHolders, and need no rights on Pods')
    .option('--disable-roles', 'ignore serviceAccountNames, and need no rights on Roles')
    .action(async (flags: OperatorFlags) => {
      const { runOperator } = await import('../operator.ts');
      await runOperator(flags);
    });
}
