import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, delimiter, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { fillCacheEntry } from './cache.js';
import { CATALOG } from './catalog.js';
import { installRelease } from './release.js';

/**
 * @typedef {import('./catalog.js').Package} Package
 *
 * @typedef {object} Options
 * @property {NodeJS.ProcessEnv} [env]
 * @property {readonly Package[]} [catalog]
 * @property {(line: string) => void} [report] Gets progress; by default, standard error does.
 *
 * @typedef {object} Source A way to install a program into the cache.
 * @property {string} origin
 * @property {string} entry
 * @property {string} program
 * @property {(directory: string) => Promise<void>} install
 */

const run = promisify(execFile);

const CONDA_CLIENTS = ['micromamba', 'mamba', 'conda'];

/** A program that is neither on the machine nor installable. The message says what was tried. */
export class MissingProgramError extends Error {}

/**
 * @param {NodeJS.ProcessEnv} env
 * @returns {string}
 */
export function cacheDirectory(env = process.env) {
  return resolve(env.XDG_CACHE_HOME || join(env.HOME || homedir(), '.cache'), 'leasehold');
}

/**
 * @param {string} name
 * @param {string | undefined} searchPath
 * @returns {string[]} Each file of that name, in the order of the search path.
 */
export function onPath(name, searchPath = process.env.PATH) {
  const directories = (searchPath ?? '').split(delimiter).filter(Boolean);
  return directories.map((directory) => resolve(directory, name)).filter(existsSync);
}

/**
 * @param {string} file
 * @param {Package} owner
 * @returns {Promise<boolean>}
 */
async function isRecentEnough(file, owner) {
  const printed = await run(file, owner.programs[basename(file)] ?? [], { timeout: 30_000 }).then(
    ({ stdout, stderr }) => stdout + stderr,
    () => '',
  );
  const version = /\d+(\.\d+)+/.exec(printed)?.[0];
  return version !== undefined && version.localeCompare(owner.oldest, 'en', { numeric: true }) >= 0;
}

/**
 * @param {string} name
 * @param {Package} owner
 * @param {NodeJS.ProcessEnv} env
 * @param {(line: string) => void} report
 * @returns {Source[]}
 */
function sourcesOf(name, owner, env, report) {
  const condaEntry = join(cacheDirectory(env), `${owner.name}-${owner.version}`);
  /** @type {Source[]} */
  const sources = [
    {
      origin: 'conda-forge',
      entry: condaEntry,
      program: join(condaEntry, 'env', 'bin', name),
      async install(directory) {
        const [client] = CONDA_CLIENTS.flatMap((candidate) => onPath(candidate, env.PATH));
        if (!client) throw new Error(`none of ${CONDA_CLIENTS.join(', ')} is on PATH`);
        report(`Installing ${owner.name} ${owner.version} with ${basename(client)} (only once)...`);
        const channel = ['--override-channels', '--channel', 'conda-forge'];
        const target = ['--prefix', join(directory, 'env'), `${owner.name}=${owner.version}`];
        await run(client, ['create', '--yes', '--quiet', ...channel, ...target], { env });
      },
    },
  ];
  const arch = process.arch === 'x64' ? 'amd64' : process.arch;
  const release = owner.release?.({ os: process.platform, arch }, name);
  if (release) {
    const entry = join(cacheDirectory(env), `${basename(release.url)}-${owner.version}-release`);
    sources.push({
      origin: 'release download',
      entry,
      program: join(entry, release.binDir ? join(release.binDir, name) : basename(release.url)),
      install(directory) {
        report(`Downloading ${release.url} (only once)...`);
        return installRelease(release, directory, report);
      },
    });
  }
  return sources;
}

/**
 * @param {string} name
 * @param {readonly Package[]} [catalog]
 * @returns {Package | undefined}
 */
export function packageOf(name, catalog = CATALOG) {
  return catalog.find(({ programs }) => Object.hasOwn(programs, name));
}

/**
 * Finds a program of the catalog on the machine if it is recent enough, and else installs the
 * pinned version into the user's cache.
 *
 * @param {string} name
 * @param {Options} [options]
 * @returns {Promise<string>} Its absolute path.
 */
export async function findProgram(name, options = {}) {
  const { env = process.env, catalog = CATALOG, report = (line) => console.error(line) } = options;
  const owner = packageOf(name, catalog);
  if (!owner) throw new Error(`${name} is not in the toolchain's catalog`);

  for (const file of onPath(name, [env.KUBEBUILDER_ASSETS, env.PATH].join(delimiter))) {
    if (await isRecentEnough(file, owner)) return file;
  }
  const sources = sourcesOf(name, owner, env, report);
  const cached = sources.find(({ program }) => existsSync(program));
  if (cached) return cached.program;

  const failures = [];
  for (const { origin, entry, program, install } of sources) {
    try {
      await fillCacheEntry(entry, install);
      if (existsSync(program)) return program;
      failures.push(`${origin}: ${entry} has no ${name}`);
    } catch (error) {
      const { message } = /** @type {Error} */ (error);
      failures.push(`${origin}: ${message.trim().replaceAll(/\s+/g, ' ').slice(-400)}`);
    }
  }
  throw new MissingProgramError(
    `can't find or install ${name} (${failures.join('; ')}). Put version ${owner.oldest} or later on PATH.`,
  );
}
