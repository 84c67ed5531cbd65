import { cpSync, mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { onPath } from '../../src/toolchain/programs.js';
import { temporaryDirectory } from './cleanup.ts';
import { ROOT, findProgram, output } from './processes.ts';

/** The directory of an app that has `leasehold/client`, built but with no server, and `pg`. */
export async function clientApp(...files: string[]) {
  const app = temporaryDirectory();
  const installed = join(app, 'node_modules', 'leasehold');
  mkdirSync(installed, { recursive: true });
  cpSync(join(ROOT, 'package.json'), join(installed, 'package.json'));
  symlinkSync(join(ROOT, 'node_modules', 'pg'), join(app, 'node_modules', 'pg'));
  for (const file of files) cpSync(join(ROOT, file), join(app, file.split('/').at(-1)!));
  await output(process.execPath, [
    join(ROOT, 'scripts', 'build-client.js'),
    join(installed, 'dist'),
  ]);
  return app;
}

const NODE_20 = { name: 'nodejs', version: '20', oldest: '20', programs: { node: ['--version'] } };

/** The oldest Node that the client supports: the machine's, or else an installed one. */
export async function node20() {
  const nodes = onPath('node');
  for (const node of nodes) if ((await output(node, ['--version'])).startsWith('v20.')) return node;
  // A newer Node would pass for fit, so only the installers are left on the path.
  const PATH = temporaryDirectory();
  for (const name of ['micromamba', 'mamba', 'conda']) {
    const [installer] = onPath(name);
    if (installer) symlinkSync(installer, join(PATH, name));
  }
  return findProgram('node', { catalog: [NODE_20], env: { ...process.env, PATH } });
}
