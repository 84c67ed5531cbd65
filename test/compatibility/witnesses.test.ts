import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { expectExclusion, holding, waiting } from '../integration/faults/apps.ts';
import {
  LEASE_MS,
  TOLERANT,
  expectUnbrokenFor,
  witnessedBy,
} from '../integration/witnesses/fixtures.ts';
import { type Namespace, ROOT, eventually, freshNamespace, run } from '../support/index.ts';
import { releases, today } from './builds.ts';

const SEEDS = 1000;

let ns: Namespace;

beforeAll(async () => {
  ns = await freshNamespace();
  await today.startOperator({ in: ns });
});

// The lock's long lease outlasts each wait for a grant, so every failover here is a quick one.
describe.concurrent.each(releases)('$name on a lock that tolerates outages', (release) => {
  const declare = async (purpose: string) => {
    const lock = `${purpose}-${release.name}`;
    await ns.declareLock(lock, TOLERANT);
    const start = { in: ns };
    const [old, current] = await Promise.all([
      release.startSidecar(start),
      today.startSidecar(start),
    ]);
    return { lock, old, current };
  };

  test('waits for a holder that has no witness, and takes over by the short lease', async () => {
    const { lock, old, current } = await declare('alone');
    const holder = await holding(current, lock);
    await witnessedBy(current, lock, []);
    const waiter = await waiting(old, lock);
    await eventually(async () => {
      const { holders } = (await current.api.get(`/v1/locks/${lock}`)).body;
      expect(holders[0]).not.toHaveProperty('witnesses');
    });
    await expectUnbrokenFor(LEASE_MS, holder);
    expect(waiter.names).toEqual(['waiting']);
    await current.kill();
    await waiter.next('granted');
    expectExclusion(holder, waiter);
  });

  test('respects a long lease, is let in by a witness, and then holds as it always did', async () => {
    const { lock, old, current } = await declare('mixed');
    const witness = await today.startSidecar({ in: ns });
    const holder = await holding(current, lock);
    const first = await waiting(old, lock);
    const second = await waiting(witness, lock);
    await witnessedBy(current, lock, [witness]);
    // The holder writes nothing in this time, after which a short lease would have run out.
    await expectUnbrokenFor(1.5 * LEASE_MS, holder);
    expect([first.names, second.names]).toEqual([['waiting'], ['waiting']]);

    await current.kill();
    await first.next('granted');
    const until = performance.now() + 1.25 * LEASE_MS;
    await first.next((event) => event.event === 'renewed' && first.receivedAt(event) > until);
    expect(second.names).not.toContain('granted');

    await old.kill();
    await second.next('granted');
    expectExclusion(holder, first, second);
  });
});

test.each(releases)(`the engine of $name passes ${SEEDS} seeds beside today's`, async (release) => {
  const args = [join(ROOT, 'test/sim/main.ts'), String(SEEDS), '--json', '--keep-going'];
  const options = { env: { SIM_RELEASED: release.directory }, timeoutMs: 540_000 };
  const { stdout, stderr } = await run(process.execPath, args, options);
  expect(stdout, stderr).not.toBe('');
  const { seeds, failures, counts } = JSON.parse(stdout);
  expect({ seeds, failures }).toEqual({ seeds: SEEDS, failures: [] });
  expect(counts['fault: released sidecar']).toBeGreaterThan(SEEDS / 10);
});
