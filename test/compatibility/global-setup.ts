import { cpSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { fillCacheEntry } from '../../src/toolchain/cache.js';
import { cacheDirectory } from '../../src/toolchain/programs.js';
import { ROOT, cleanUp, output, run, startCluster, temporaryDirectory } from '../support/index.ts';
import { RELEASES } from './releases.ts';

async function findCommit(release: string) {
  const args = ['rev-parse', '--verify', '--quiet', `${release}^{commit}`];
  const { code, stdout, stderr } = await run('git', args, { cwd: ROOT });
  if (code === 0) return stdout.trim();
  throw new Error(
    `The released commit ${release} is not in this checkout's git history, so it can't be built. ` +
      'In a shallow clone, run `git fetch --unshallow`. In place of an archive, use a clone. ' +
      stderr.trim(),
  );
}

/** Builds a release with its own lock file and scripts, once, and gives its directory. */
async function buildRelease(release: string) {
  const commit = await findCommit(release);
  const entry = join(cacheDirectory(), `release-${commit}`);
  if (existsSync(entry)) return entry;
  console.error(`Building the release ${release} (only once)...`);
  await fillCacheEntry(entry, async (directory) => {
    const archive = join(temporaryDirectory(), 'source.tar');
    await output('git', ['archive', `--output=${archive}`, commit], { cwd: ROOT });
    await output('tar', ['-xf', archive, '-C', directory]);
    const there = { cwd: directory, timeoutMs: 600_000 };
    const flags = ['--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'];
    await output('npm', ['ci', `--prefix=${directory}`, ...flags], there);
    await output('npm', ['run', `--prefix=${directory}`, 'build'], there);
    // The bundles need no packages, and the cache is far smaller without them.
    rmSync(join(directory, 'node_modules'), { recursive: true });
  });
  return entry;
}

/** Builds the working tree apart from dist/, which may be in use, and lays it out like a release. */
async function buildToday() {
  const directory = temporaryDirectory();
  for (const script of ['build.js', 'build-client.js']) {
    await output(process.execPath, [join(ROOT, 'scripts', script), join(directory, 'dist')]);
  }
  for (const name of ['package.json', 'crds', 'charts', 'src/sidecar/openapi.json']) {
    cpSync(join(ROOT, name), join(directory, name), { recursive: true });
  }
  return directory;
}

export default async function setup(project: TestProject) {
  try {
    const directories: Record<string, string> = {};
    for (const release of RELEASES) directories[release] = await buildRelease(release);
    directories.today = await buildToday();
    const cluster = await startCluster();
    project.provide('env', {
      TEST_BUILDS: JSON.stringify(directories),
      TEST_CLUSTER: JSON.stringify(cluster.access),
    });
  } catch (error) {
    await cleanUp();
    throw error;
  }
  return cleanUp;
}
