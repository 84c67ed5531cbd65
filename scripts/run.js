// Usage: node scripts/run.js COMMAND [ARG...]
// Runs COMMAND with Node 24 and the project's packages on PATH, after installing what is missing.
// COMMAND may be a program of the toolchain, such as helm.
// Every npm script starts here, so each works in a fresh clone, and on Node 20.
import { spawn } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { NODE_MAJOR } from '../src/toolchain/node-version.js';
import { findProgram, packageOf } from '../src/toolchain/programs.js';

const root = fileURLToPath(new URL('..', import.meta.url));

/**
 * @param {string} lockFile
 * @returns {Record<string, {version?: string, optional?: boolean}>}
 */
function packagesIn(lockFile) {
  const path = join(root, lockFile);
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')).packages : {};
}

/** @returns {boolean} */
function packagesAreInstalled() {
  const installed = packagesIn('node_modules/.package-lock.json');
  return Object.entries(packagesIn('package-lock.json')).every(
    ([path, { version, optional }]) => !path || optional || installed[path]?.version === version,
  );
}

/**
 * @param {string} command
 * @param {string[]} args
 * @param {import('node:child_process').SpawnOptions} options
 * @returns {Promise<void>} Only on success: a failure ends this process with the same status.
 */
function run(command, args, options) {
  return new Promise((resolve, reject) => {
    const child = spawn(command, args, { stdio: 'inherit', ...options });
    for (const signal of /** @type {const} */ (['SIGINT', 'SIGTERM', 'SIGHUP'])) {
      process.on(signal, () => child.kill(signal));
    }
    child.on('error', reject).on('exit', (code, signal) => {
      if (code === 0) resolve();
      else process.exit(signal ? 128 + constants.signals[signal] : code);
    });
  });
}

try {
  const [command, ...args] = process.argv.slice(2);
  if (!command) throw new Error('name a command to run');
  const isRecent = parseInt(process.versions.node, 10) >= NODE_MAJOR;
  const node = isRecent ? process.execPath : await findProgram('node');
  const PATH = [join(root, 'node_modules', '.bin'), dirname(node), process.env.PATH].join(
    delimiter,
  );
  const env = { ...process.env, PATH };
  if (!packagesAreInstalled()) {
    console.error('Installing packages...');
    const flags = ['--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'];
    await run('npm', ['ci', ...flags], { cwd: root, env, stdio: ['ignore', 2, 2] });
  }
  const isInCatalog = command !== 'node' && packageOf(command) !== undefined;
  await run(isInCatalog ? await findProgram(command) : command, args, { env });
} catch (error) {
  console.error(`error: ${/** @type {Error} */ (error).message}`);
  process.exit(1);
}
