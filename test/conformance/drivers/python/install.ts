import { realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT, findProgram, output, temporaryDirectory } from '../../../support/index.ts';

let installed: Promise<string> | undefined;

async function install() {
  // The Python that comes with flit has pip, and the build backend that pip would else download.
  const python = join(dirname(realpathSync(await findProgram('flit'))), 'python3');
  const directory = temporaryDirectory();
  await output(python, ['-m', 'venv', '--without-pip', directory]);
  const flags = ['--no-index', '--no-build-isolation', '--ignore-installed', '--prefix', directory];
  await output(python, ['-m', 'pip', 'install', ...flags, join(ROOT, 'clients', 'python')]);
  return join(directory, 'bin', 'python');
}

/** A Python that has the standard library, and the client as pip installs it from the checkout. */
export function pythonWithClient() {
  return (installed ??= install());
}
