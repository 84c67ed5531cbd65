import { Cleanup } from '../operator/cleanup.ts';
import { createLogger } from '../telemetry/logger.ts';
import { connect } from './cluster.ts';
import type { CleanupFlags } from './commands/cleanup.ts';
import { UsageError } from './flags.ts';
import { systemClock, systemRandom } from './system.ts';
import { printable } from './terminal.ts';

export async function runCleanup(flags: CleanupFlags): Promise<void> {
  const { client } = await connect(flags);
  // Beside --watch-namespace, as with the operator's own flags, --namespace is only its home.
  const namespaces =
    flags.watchNamespace ?? (flags.namespace === undefined ? [] : [flags.namespace]);
  const outcome = await new Cleanup({
    client,
    clock: systemClock,
    random: systemRandom,
    log: createLogger('silent'),
    namespaces,
    timeoutMs: flags.timeout,
    tell: (line) => console.log(printable(line)),
  }).run();
  client.close();

  if (outcome.kind === 'failed') throw new UsageError(printable(outcome.detail));
  if (outcome.kind === 'timeout') {
    const obstacles = printable(outcome.obstacles.join('; '));
    throw new UsageError(`timed out: ${obstacles}. Stop these apps, then run it again.`);
  }
  const locks = `${outcome.locks} ${outcome.locks === 1 ? 'lock' : 'locks'}`;
  const scope = namespaces.join(', ') || 'all namespaces';
  console.log(
    `Cleaned up ${locks} in ${scope}. No finalizer or holder label is left there to wait for the operator.`,
  );
}
