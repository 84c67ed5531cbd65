import { globSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryDirectory } from '../../support/cleanup.ts';
import { ROOT, findProgram, output } from '../../support/processes.ts';

/** Compiles the client with `programs`, and returns a command that lacks only the main class. */
export async function compileWithClient(...programs: string[]) {
  const classes = temporaryDirectory();
  const client = globSync(join(ROOT, 'clients/java/src/main/java/dev/leasehold/*.java'));
  const flags = ['--release', '17', '-encoding', 'UTF-8', '-d', classes];
  await output(await findProgram('javac'), [...flags, ...client, ...programs]);
  // The quick compiler alone starts sooner on a small machine.
  return [await findProgram('java'), '-XX:TieredStopAtLevel=1', '-cp', classes];
}

export default async function prepare() {
  const java = await compileWithClient(join(import.meta.dirname, 'java', 'Driver.java'));
  return [...java, 'dev.leasehold.Driver'];
}
