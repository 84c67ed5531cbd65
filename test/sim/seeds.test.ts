import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { ORDERS } from '../../src/protocol/wire.ts';
import { Storm } from './faults.ts';
import { MUTATIONS } from './mutations.ts';
import { MISHAPS } from './world/link.ts';
import { Timeline } from './world/timeline.ts';
import { World } from './world/world.ts';

/** In a process of its own, where a rejection in the engine is the simulator's to report. */
function run(script: string, ...args: string[]) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(process.execPath, [path, ...args], (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });
}

const FAULTS = [
  ...Object.keys(new Storm(new World(new Timeline(1))).faults),
  ...MISHAPS,
  'reordered watch',
  'restart',
  'slowest clock',
  'faster clock',
  'stream cut',
  'late request',
  'sidecar with no peers and no patch right',
];

const YIELDS = ['revoked', 'preempted', 'max-hold', 'deleted', 'unhealthy', 'shutdown'];

const OUTCOMES = [
  ...['granted', 'granted a key', 'granted a set', 'waiting', 'cancelled', 'released'],
  ...['busy', 'suspended', 'unavailable', 'forbidden', 'invalid', 'stream closed', 'drained'],
  ...YIELDS.map((reason) => `yield ${reason}`),
  ...[...YIELDS, 'expired', 'removed', 'ttl', 'unresponsive'].map((reason) => `lost ${reason}`),
  ...ORDERS.map((order) => `a choice by ${order}`),
  ...['several exclusive holders', 'several shared holders', 'a successor was next'],
  ...['re-entry', 'a lock delay', 'a lock delay outlasted everyone'],
  ...['a hold was found by its requestId', 'a wait was found by its requestId'],
  ...['data written', 'data refused', 'a grant brought data', 'an observer saw data'],
  ...['elected', 'polled itself', 'polled another', 'polled stale'],
  ...['client-go took a free Lease', 'client-go took a held Lease'],
  ...['a write landed after its timeout', 'a witness of a deletion was granted'],
  ...['an idle key', 'an idle lock', 'an idle heartbeat', 'a deleted lock'].map(
    (what) => `the operator removed ${what}`,
  ),
  'the operator swept',
  ...['joined a group with shards', 'joined a group without shards', 'granted a shard'],
  ...['asked back', 'released', 'lost'].map((what) => `a shard was ${what}`),
  ...['a delayed shard', 'a group settled', 'a group was recounted'],
  'a hidden key was granted',
  'a key was made held',
  ...['its grant', 'a renewal'].map((how) => `a key was attached with ${how}`),
  ...['a sidecar', 'the operator'].map((who) => `${who} removed an attached holder`),
  'a long lease was renewed',
  ...['granted a durable hold', 'an owner got its hold back', 'a durable hold was released'],
  ...['durable busy', 'durable invalid', 'a wait was counted down'],
  ...['a hold with some witnesses', 'a hold with no witnesses'],
  ...['promise', 'refusal'].map((kind) => `a witness's ${kind}`),
  ...['changes were left to be carried', 'a patch landed after its timeout'],
  ...['a hung app had nothing left', 'a client doubted its window', 'work went on at rest'],
];

test('1,000 seeds keep every promise, and meet every fault and outcome', async () => {
  const { stdout } = await run('main.ts', '1000', '--json');
  const { seeds, failures, counts } = JSON.parse(stdout);
  expect(failures, 'replay one with: npm run sim -- --seed SEED').toEqual([]);
  expect(seeds).toBe(1000);
  const expected = [
    ...FAULTS.map((name) => `fault: ${name}`),
    ...OUTCOMES.map((name) => `outcome: ${name}`),
  ];
  expect(expected.filter((name) => !counts[name])).toEqual([]);
}, 240_000);

test('a seed replays exactly, in another process too', async () => {
  const [first, second] = await Promise.all([1, 2].map(() => run('main.ts', '--seed', '7')));
  expect(first!.stdout).toMatch(/FAULT.*holds #\d+ until/s);
  expect(second).toEqual(first);
});

test('a count that is not a number is refused', async () => {
  const { code, stderr } = await run('main.ts', 'many');
  expect([code, stderr]).toEqual([2, expect.stringContaining('"many" is not a whole number')]);
});

test('every mutation still applies, at one place', () => {
  const stale = MUTATIONS.filter(({ file, from }) => {
    const source = readFileSync(new URL(`../../src/${file}`, import.meta.url), 'utf8');
    return source.split(from).length !== 2;
  });
  expect(stale).toEqual([]);
});

test('the simulator can fail: it catches a window of D', async () => {
  const { code, stdout } = await run('mutate.ts', 'a window of D');
  expect([code, stdout]).toEqual([0, expect.stringMatching(/caught by seed \d+, exclusion/)]);
});
