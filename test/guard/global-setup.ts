import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { ROOT, cleanUp, output, temporaryDirectory } from '../support/index.ts';

declare module 'vitest' {
  interface ProvidedContext {
    guard: string;
  }
}

export default async function setup(project: TestProject) {
  const guard = join(temporaryDirectory(), 'leasehold-guard');
  const build = [join(ROOT, 'scripts', 'build-guard.js'), `--out=${guard}`];
  await output(process.execPath, build, { timeoutMs: 600_000 });
  project.provide('guard', guard);
  return cleanUp;
}
