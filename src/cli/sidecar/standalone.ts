import type { Route } from '../../sidecar/route.ts';
import { type Access, MemoryCluster } from '../../standalone/cluster.ts';
import type { DeclaredLock } from '../../standalone/lock-files.ts';
import { testingRoutes } from '../../standalone/routes.ts';
import type { Logger } from '../../telemetry/logger.ts';
import { UsageError } from '../flags.ts';
import { participant } from '../participant.ts';
import type { SidecarFlags } from './flags.ts';

/** The code that checks the files is loaded only if there are any. */
async function declaredLocks({ locks = [], namespace }: SidecarFlags): Promise<DeclaredLock[]> {
  if (locks.length === 0) return [];
  const { BadLockFile, readLocks } = await import('../../standalone/lock-files.ts');
  try {
    return readLocks(locks, namespace);
  } catch (error) {
    throw error instanceof BadLockFile ? new UsageError(error.message) : error;
  }
}

/** Sets up what `--standalone` has in place of a cluster. No other sidecar loads this file. */
export async function withoutCluster(
  flags: SidecarFlags,
  log: Logger,
): Promise<Access & { readonly moreRoutes: readonly Route[] }> {
  const { requireDeclared } = flags;
  const locks = await declaredLocks(flags);
  if (requireDeclared && locks.length === 0) {
    throw new UsageError('--require-declared needs a cluster, or --locks with --standalone.');
  }
  const { clock, random, leaseDurationMs } = participant(flags);
  const cluster = new MemoryCluster({ clock, random, leaseDurationMs, requireDeclared });
  log.warn('standalone: locks exclude nobody outside this process');
  if (flags.store?.length) log.warn('standalone: --store is ignored, and keys are in memory too');
  for (const { name, spec, source } of locks) {
    await cluster.declare(name, spec);
    log.info({ lock: name, source }, 'declared a lock');
  }
  return { ...cluster.access(), moreRoutes: testingRoutes(cluster) };
}
