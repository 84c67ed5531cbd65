import { join } from 'node:path';
import { cleanUp, temporaryDirectory } from './cleanup.ts';
import { type Namespace, startCluster } from './cluster.ts';
import { ROOT, output } from './processes.ts';

/** Runs a check outside vitest, on a fresh build and a control plane of its own, and exits. */
export async function runCheck(check: (namespace: Namespace) => Promise<boolean>): Promise<never> {
  process.once('SIGINT', () => void cleanUp().finally(() => process.exit(130)));
  let passed = false;
  try {
    const directory = join(temporaryDirectory(), 'dist');
    await output(process.execPath, [join(ROOT, 'scripts', 'build.js'), directory]);
    process.env.TEST_EXECUTABLE = join(directory, 'leasehold.js');
    passed = await check(await (await startCluster()).namespace());
  } catch (error) {
    console.error(error);
  }
  await cleanUp();
  console.log(passed ? 'passed' : 'FAILED');
  process.exit(passed ? 0 : 1);
}
