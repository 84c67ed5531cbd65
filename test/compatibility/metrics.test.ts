import { describe, expect, test } from 'vitest';
import { eventually, freshNamespace } from '../support/index.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, missing } from './differences.ts';

/** Lists each metric's type and each series, apart from what depends on timing or on the run. */
function factsIn(text: string, server: string) {
  const lines = text.split('\n').filter((line) => line !== '' && !line.startsWith('# HELP'));
  return lines
    .filter((line) => !/^leasehold_renewals_total.*"conflict"/.test(line))
    .map((line) => (line.startsWith('#') ? line : line.replace(/ \S+$/, '')))
    .map((line) => line.replaceAll(/\b(verb|code|lock_namespace)="[^"]*"/g, '$1'))
    .map((line) => {
      const [, name, labels] = /^(.*?)(?:\{(.*)\})?$/.exec(line)!;
      return `${server} ${name}${labels ? `{${labels.split(',').sort().join(',')}}` : ''}`;
    });
}

/** Gives every metric something to count, and returns a function that scrapes them all. */
async function exercise(build: Build) {
  const ns = await freshNamespace();
  const [sidecar, operator] = await Promise.all([
    build.startSidecar({ in: ns, args: ['--election=web', '--lease-duration=6s'] }),
    build.startOperator({ in: ns }),
  ]);
  const { api } = sidecar;
  await ns.declareLock('accounts', { keys: {} });
  await ns.declareLock('brief', {
    maxHoldSeconds: 1,
    yieldGraceSeconds: 0,
    leaseDurationSeconds: 6,
  });
  await ns.create('leases', {
    metadata: {
      name: 'garbled',
      labels: { 'leasehold.dev/managed': 'true', 'leasehold.dev/lock': 'garbled' },
      annotations: { 'leasehold.dev/state': '{' },
    },
  });
  await api.post('/v1/locks/accounts/acquire', { key: 'alice' });
  const holder = await api.stream('/v1/locks/report/hold');
  await holder.next('granted');
  await api.post('/v1/locks/report/acquire');
  await (await api.stream('/v1/locks/report/hold')).next('waiting');
  await (await api.stream('/v1/locks/brief/hold')).next('lost');
  await holder.next('renewed');
  return async () => [
    ...factsIn((await sidecar.metrics.get('/metrics')).body, 'sidecar'),
    ...factsIn((await operator.metrics.get('/metrics')).body, 'operator'),
    ...(await Promise.all(
      Object.entries({ sidecar, operator }).flatMap(([name, { metrics }]) =>
        ['/healthz', '/readyz'].map(
          async (path) => `${name} ${path} ${(await metrics.get(path)).status}`,
        ),
      ),
    )),
  ];
}

describe.each(releases)('the metrics of $name', (release) => {
  test('each has the same name, type, labels and buckets today', async () => {
    const [scrapeRelease, scrapeToday] = await Promise.all([exercise(release), exercise(today)]);
    const scrapeBoth = async () => {
      const before = await scrapeRelease();
      // A metric shows its labels only once it has a series.
      const types = before.filter((fact) => fact.includes(' # TYPE '));
      const names = types.map((fact) => fact.replace(/# TYPE (\S+) .*/, '$1'));
      const idle = names.filter((name) => !before.some((fact) => fact.startsWith(name)));
      expect(idle, 'exercise() must give these a series').toEqual([]);
      // Whether the brief hold was renewed, or is still listed, depends on the moment.
      const settled = before.filter((fact) => !/(renewals_total|operator ).*"brief"/.test(fact));
      expectNoBreaks(missing(settled, await scrapeToday()));
    };
    await eventually(scrapeBoth, { intervalMs: 500 });
  });
});
