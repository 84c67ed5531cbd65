import type { Namespace } from '../support/cluster.ts';
import { runCheck } from '../support/command.ts';
import { leaksIn, measureLeaks } from './leaks.ts';

const CYCLES = 20_000;
const NAMES = 2000;

async function staysBounded(namespace?: Namespace) {
  console.log(`${CYCLES} cycles over ${NAMES} names, ${namespace ? 'on Leases' : 'in memory'}`);
  const report = await measureLeaks(CYCLES, NAMES, namespace);
  const { outcomes, ...censuses } = report;
  console.log('cycles by HTTP status:', outcomes);
  console.table(censuses);
  const leaks = leaksIn(report);
  for (const leak of leaks) console.log(leak);
  return leaks.length === 0 && (outcomes[200] ?? 0) > 0.8 * CYCLES;
}

await runCheck(async (namespace) => (await staysBounded()) && staysBounded(namespace));
