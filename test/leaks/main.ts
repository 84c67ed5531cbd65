import { runCheck } from '../support/command.ts';
import { leaksIn, measureLeaks } from './leaks.ts';

await runCheck(async (namespace) => {
  console.log('20,000 cycles over 2,000 names, on Leases');
  const report = await measureLeaks(20_000, 2000, namespace);
  const { outcomes, ...censuses } = report;
  console.log('cycles by HTTP status:', outcomes);
  console.table(censuses);
  const leaks = leaksIn(report);
  for (const leak of leaks) console.log(leak);
  return leaks.length === 0 && (outcomes[200] ?? 0) > 18_000;
});
