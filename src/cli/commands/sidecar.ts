import { type Command, InvalidArgumentError } from 'commander';
import { isLoopback } from '../../sidecar/guard.ts';
import type { ListenAddress } from '../../telemetry/listen.ts';
import type { LogLevel } from '../../telemetry/logger.ts';
import { type ClusterFlags, withClusterFlags } from '../cluster.ts';
import { dnsLabel, duration, flag, repeated } from '../flags.ts';
import { type ParticipantFlags, withParticipantFlags } from '../participant.ts';
import { listenAddress, logLevelFlag, metricsListenFlag } from '../serving.ts';
import { type StoreFlags, storeFlag } from '../store-flag.ts';

export interface SidecarFlags extends ClusterFlags, ParticipantFlags, StoreFlags {
  readonly listen: ListenAddress;
  readonly metricsListen: ListenAddress;
  readonly election?: string[];
  readonly requireDeclared?: boolean;
  readonly appHealthUrl?: URL;
  readonly drainTimeout: number;
  readonly standalone?: boolean;
  readonly logLevel: LogLevel;
}

export function loopbackAddress(text: string): ListenAddress {
  const address = listenAddress(text);
  if ('path' in address) return address;
  if (!isLoopback(address.host ?? '')) {
    throw new InvalidArgumentError(
      'The lock API has no authentication, so it listens only on loopback or unix:PATH. ' +
        `Write 127.0.0.1:${address.port}.`,
    );
  }
  // "localhost" may resolve to ::1 alone, where an app that dials 127.0.0.1 finds nobody.
  return /^localhost/i.test(address.host ?? '') ? { ...address, host: '127.0.0.1' } : address;
}

export function httpUrl(text: string): URL {
  const url = URL.parse(text);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
    throw new InvalidArgumentError('Write a URL such as http://127.0.0.1:8080/healthz.');
  }
  // Such a host never answers, so the sidecar would start and never campaign.
  if (url.hostname.includes('$')) {
    throw new InvalidArgumentError('The variable in its host was not expanded. Write 127.0.0.1.');
  }
  return url;
}

export function register(program: Command): void {
  const command = program
    .command('sidecar')
    .description('Serve locks and elections to the apps of one pod')
    .addOption(
      flag(
        '--listen <address>',
        'the lock API: loopback, or unix:PATH',
        loopbackAddress,
        '127.0.0.1:4040',
      ),
    )
    .addOption(metricsListenFlag())
    .addOption(
      flag('--election <name>', 'campaign from the start; may be repeated', repeated(dnsLabel)),
    )
    .option('--require-declared', 'refuse names that have no Ready DistributedLock')
    .addOption(
      flag('--app-health-url <url>', "while it fails, yield all holds and don't campaign", httpUrl),
    )
    .addOption(
      flag(
        '--drain-timeout <duration>',
        'after SIGTERM, how long the app may keep its holds',
        duration,
        '20s',
      ),
    )
    .addOption(storeFlag())
    .option('--standalone', 'no cluster: locks in memory, for developing an app');
  withClusterFlags(withParticipantFlags(command))
    .addOption(logLevelFlag())
    .addHelpText(
      'after',
      `
Examples:
  leasehold sidecar --standalone
  leasehold sidecar --election web --app-health-url http://127.0.0.1:8080/healthz
  LEASEHOLD_STORE=orders=redis://:PASSWORD@redis:6379 leasehold sidecar`,
    )
    .action(async (flags: SidecarFlags) => {
      const { runSidecar } = await import('../run-sidecar.ts');
      await runSidecar(flags);
    });
}
