import { Cleanup } from '../../operator/cleanup.ts';
import { createLogger } from '../../telemetry/logger.ts';
import { callerName } from '../caller.ts';
import { connect } from '../cluster.ts';
import type { CleanupFlags } from './flags.ts';
import { UsageError } from '../flags.ts';
import { systemClock, systemRandom } from '../system.ts';
import { printable, warn } from '../terminal.ts';

export async function runCleanup(flags: CleanupFlags): Promise<void> {
  const { client } = await connect(flags);
  // With --watch-namespace, --namespace only names the operator's own namespace, as it does for the
  // operator.
  const namespaces =
    flags.watchNamespace ?? (flags.namespace === undefined ? [] : [flags.namespace]);
  if (flags.force) {
    warn(
      'if a holder is still at work, its lock may have two holders. Only a resource that checks ' +
        'fencing tokens is safe from that.',
    );
  }
  const outcome = await new Cleanup({
    client,
    clock: systemClock,
    random: systemRandom,
    log: createLogger('silent'),
    namespaces,
    timeoutMs: flags.timeout,
    forcedBy: flags.force ? await callerName(client) : undefined,
    tell: (line) => console.log(printable(line)),
  }).run();
  client.close();

  if (outcome.kind === 'failed') throw new UsageError(printable(outcome.detail));
  if (outcome.kind === 'timeout') {
    const obstacles = printable(outcome.obstacles.join('; '));
    const wayOut = flags.force ? '' : ' If they are gone, add --force.';
    throw new UsageError(`timed out: ${obstacles}. Stop these apps, then run it again.${wayOut}`);
  }
  if (outcome.kind === 'blocked') {
    throw new UsageError(
      `${printable(outcome.obstacles.join('; '))}. Waiting doesn't end a durable hold. End each ` +
        'with "leasehold release NAME --owner OWNER", or add --force if the owners are gone.',
    );
  }
  const locks = `${outcome.locks} ${outcome.locks === 1 ? 'lock' : 'locks'}`;
  const scope = namespaces.join(', ') || 'all namespaces';
  const left =
    outcome.skipped.length > 0
      ? `These were skipped, and may keep a finalizer or a holder label: ${outcome.skipped.join(', ')}.`
      : 'No finalizer or holder label is left there to wait for the operator.';
  console.log(`Cleaned up ${locks} in ${scope}. ${left}`);
}
