import { join } from 'node:path';
import { temporaryDirectory } from '../../support/cleanup.ts';
import { findProgram, output } from '../../support/processes.ts';

export default async function prepare() {
  const driver = join(temporaryDirectory(), 'driver');
  const options = { cwd: join(import.meta.dirname, 'go'), timeoutMs: 600_000 };
  await output(await findProgram('go'), ['build', '-buildvcs=false', '-o', driver], options);
  return [driver];
}
