import { join } from 'node:path';
import { ROOT, findProgram, output } from '../support/index.ts';

/**
 * Fills Go's build cache. Otherwise three test files would each compile the standard library at once,
 * and leave no CPU for the leases of the tests beside them.
 */
export default async function setup() {
  const go = await findProgram('go');
  const options = { cwd: join(ROOT, 'clients', 'go'), timeoutMs: 600_000 };
  await output(go, ['vet', './...'], options);
  await output(go, ['test', '-run=^$', './...'], options);
}
