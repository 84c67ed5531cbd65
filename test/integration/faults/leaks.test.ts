import { expect, test } from 'vitest';
import { leaksIn, measureLeaks } from '../../leaks/leaks.ts';
import { freshNamespace } from '../../support/index.ts';

// `npm run test:leaks` does both at full size.
test.concurrent.for([
  { where: 'in memory', cycles: 4000, names: 400 },
  { where: 'on Leases', cycles: 400, names: 40 },
])(
  'after $cycles cycles over $names names $where, a sidecar is back within its bounds',
  { timeout: 300_000 },
  async ({ where, cycles, names }) => {
    const namespace = where === 'on Leases' ? await freshNamespace() : undefined;
    const report = await measureLeaks(cycles, names, namespace);
    expect(leaksIn(report)).toEqual([]);

    const { outcomes, start, busy } = report;
    // On a starved machine some holds expire before they are heard of.
    expect(outcomes[200]).toBeGreaterThan(0.8 * cycles);
    expect(busy.sockets).toBeGreaterThan(start.sockets);
    expect(busy.timers).toBeGreaterThan(start.timers);
    if (namespace) expect(busy.watches).toBeGreaterThan(0);
  },
);
