import type { ServerResponse } from 'node:http';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { LineSplitter } from '../../../src/kube/lines.ts';
import { LEASES } from '../../../src/kube/resources.ts';
import { listAndWatch } from '../../../src/kube/watch.ts';
import { onCleanUp } from '../../support/cleanup.ts';
import { eventually } from '../../support/eventually.ts';
import { scriptedServer } from './api-server.ts';

const TIMING = { lifeMs: 100, timeoutMs: 60_000, firstBackoffMs: 40, maxBackoffMs: 640 };

const object = (resourceVersion: string) => ({ metadata: { name: 'a', resourceVersion } });
const line = (type: string, body: object) => `${JSON.stringify({ type, object: body })}\n`;

/** Lists are at version 10, in two pages. The nth watch is served by the nth script, or the last. */
async function watch(scripts: ((response: ServerResponse) => void)[], timing = TIMING) {
  const server = await scriptedServer((response, { url }) => {
    if (url.pathname === '/hang') return;
    if (url.searchParams.has('watch'))
      return (scripts[watches().length - 1] ?? scripts.at(-1)!)(response);
    const last = url.searchParams.has('continue');
    const metadata = { resourceVersion: '10', continue: last ? '' : 'more' };
    response.end(JSON.stringify({ metadata, items: [object(last ? '4' : '3')] }));
  });
  const watches = () => server.calls.filter(({ url }) => url.searchParams.has('watch'));
  const client = server.client();
  const told: string[] = [];
  const stop = new AbortController();
  onCleanUp(() => stop.abort());
  listAndWatch(
    client,
    { resource: LEASES, namespace: 'ns' },
    {
      onList: (items, version) => told.push(`list of ${items.length} at ${version}`),
      onChange: ({ metadata }, deleted) =>
        told.push(`${deleted ? '-' : '+'}${metadata.resourceVersion}`),
    },
    stop.signal,
    timing,
  );
  return { client, watches, told, stop };
}

describe.concurrent('list and watch', () => {
  test("it watches from the list's version, and goes on from the last event or bookmark", async () => {
    const { watches, told } = await watch([
      (response) => response.end(line('MODIFIED', object('11')) + line('BOOKMARK', object('15'))),
      (response) => response.write(line('DELETED', object('16'))),
    ]);
    await eventually(() => expect(told.slice(0, 3)).toEqual(['list of 2 at 10', '+11', '-16']));
    expect(
      watches()
        .slice(0, 2)
        .map(({ url }) => url.searchParams.get('resourceVersion')),
    ).toEqual(['10', '15']);
  });

  test.each<[string, (response: ServerResponse) => void]>([
    ['is told 410', (response) => response.write(line('ERROR', { code: 410 }))],
    ['gets a 500', (response) => response.writeHead(500).end()],
    ['is cut', (response) => response.write('{"type":', () => response.destroy())],
    ['gets garbage', (response) => response.write('null\n<html>\n')],
    ['never starts', () => {}],
    ['goes silent', (response) => response.flushHeaders()],
  ])('a watch that %s lists again', async (_what, fault) => {
    const { told } = await watch(
      [fault, (response) => response.write(line('ADDED', object('12')))],
      { ...TIMING, timeoutMs: 1500 },
    );
    await eventually(() => told.includes('+12'));
    expect(told.slice(0, 2)).toEqual(['list of 2 at 10', 'list of 2 at 10']);
  });

  test('watches that end at once are not repeated in a storm', async () => {
    const { watches } = await watch([(response) => response.end()]);
    await eventually(() => watches().length >= 6);
    expect(watches()[5]!.at - watches()[4]!.at).toBeGreaterThan(TIMING.maxBackoffMs / 2 - 5);
  });

  test("a call that times out moves a collection's watch to a new connection", async () => {
    const { client, told } = await watch([
      (response) => response.write(line('ADDED', object('11'))),
      (response) => response.write(line('ADDED', object('12'))),
    ]);
    await eventually(() => told.includes('+11'));
    await client.getPath('/hang', { timeoutMs: 50 });
    await eventually(() => expect(told).toEqual(['list of 2 at 10', '+11', '+12']));
  });

  test('stopping closes the connection', async () => {
    const { watches, told, stop } = await watch([
      (response) => response.write(line('ADDED', object('12'))),
    ]);
    await eventually(() => told.includes('+12'));
    stop.abort();
    await eventually(() =>
      expect(watches().map(({ request }) => request.socket.destroyed)).not.toContain(false),
    );
  });
});

test('lines come out whole wherever the stream is cut, inside a character too', async () => {
  const lines = fc.array(fc.string({ unit: 'binary' }).map((text) => JSON.stringify(text)));
  const property = fc.property(lines, fc.array(fc.nat(200)), (sent, cuts) => {
    const bytes = Buffer.from(sent.map((text) => `${text}\n`).join(''));
    const ends = [...cuts.toSorted((a, b) => a - b), Infinity];
    const splitter = new LineSplitter();
    const chunks = ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end));
    expect(chunks.flatMap((chunk) => splitter.push(chunk))).toEqual(sent);
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

test('an endless line is an error, not a leak', () => {
  expect(() => new LineSplitter().push(Buffer.alloc(17 << 20, 'x'))).toThrow('longer than');
});
