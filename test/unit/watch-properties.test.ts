import { PassThrough } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import type { KubeClient } from '../../src/kube/client.ts';
import { LineSplitter } from '../../src/kube/lines.ts';
import { LEASES } from '../../src/kube/resources.ts';
import { listAndWatch } from '../../src/kube/watch.ts';
import { anyText, fc } from '../support/property.ts';

const events = fc.array(
  fc.record({
    type: fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK'),
    object: fc.record({
      metadata: fc.record({
        resourceVersion: fc.bigInt({ min: 1n, max: 2n ** 70n }).map(String),
        annotations: fc.record({ note: anyText() }),
      }),
    }),
  }),
  { maxLength: 5 },
);
const chunkSizes = fc.array(fc.integer({ min: 1, max: 200 }), { minLength: 1 });

const serialize = (values: object[]) =>
  Buffer.from(values.map((value) => `${JSON.stringify(value)}\n`).join(''));

const changesIn = (sent: { type: string; object: object }[]) =>
  sent.filter(({ type }) => type !== 'BOOKMARK').map((e) => [e.object, e.type === 'DELETED']);

/** What a watch tells its observer when `bytes` arrive in chunks of these sizes, and then stop. */
async function observe(bytes: Buffer, sizes: number[]) {
  const stream = new PassThrough({ objectMode: true });
  const client = {
    call: async () => ({ ok: true, body: { metadata: { resourceVersion: '1' } } }),
    stream: async () => ({ ok: true, body: stream }),
  } as unknown as KubeClient;
  const changes: unknown[] = [];
  const stop = new AbortController();
  const failure = Promise.withResolvers<string>();
  listAndWatch(
    client,
    { resource: LEASES, name: 'lock' },
    {
      onList: () => {},
      onChange: (object, deleted) => changes.push([object, deleted]),
      onFailure: ({ message }) => failure.resolve(message),
    },
    stop.signal,
  );
  await nextTurn();
  for (let at = 0, n = 0; at < bytes.length && !stream.destroyed; n++) {
    stream.write(bytes.subarray(at, (at += sizes[n % sizes.length]!)));
  }
  stream.end();
  return { failure: await failure.promise.finally(() => stop.abort()), changes };
}

test('lines are the same at every split, inside a character too', async () => {
  const lines = fc.array(
    anyText().filter((line) => /^[^\n]+$/.test(line)),
    { maxLength: 4 },
  );
  await fc.assert(
    fc.property(lines, (sent) => {
      const bytes = Buffer.from(sent.map((line) => `${line}\n`).join(''));
      for (let at = 0; at <= bytes.length; at++) {
        const splitter = new LineSplitter();
        const parts = [bytes.subarray(0, at), bytes.subarray(at)];
        expect(parts.flatMap((part) => splitter.push(part))).toEqual(sent);
      }
    }),
  );
});

test('a watch delivers each event once and in order, however its bytes are cut', async () => {
  await fc.assert(
    fc.asyncProperty(events, fc.oneof(chunkSizes, fc.constant([1])), async (sent, sizes) => {
      expect((await observe(serialize(sent), sizes)).changes).toEqual(changesIn(sent));
    }),
  );
});

test('a watch that breaks off delivers the whole events and no part of one', async () => {
  await fc.assert(
    fc.asyncProperty(events, chunkSizes, fc.nat(), async (sent, sizes, cut) => {
      const all = serialize(sent);
      const bytes = all.subarray(0, cut % (all.length + 1));
      const whole = bytes.filter((byte) => byte === 0x0a).length;
      expect(await observe(bytes, sizes)).toEqual({
        changes: changesIn(sent.slice(0, whole)),
        failure: 'the watch was cut',
      });
    }),
  );
});

test('a line that is no event ends the watch, and nothing after it is delivered', async () => {
  const type = fc.constantFrom('ERROR', 'MODIFIED');
  const junk = fc.oneof(
    anyText().filter((line) => /^[^\n]+$/.test(line)),
    fc.json(),
    fc.record({ type, object: fc.jsonValue() }).map((event) => JSON.stringify(event)),
  );
  await fc.assert(
    fc.asyncProperty(events, junk, events, chunkSizes, async (before, line, after, sizes) => {
      const bytes = Buffer.concat([serialize(before), Buffer.from(`${line}\n`), serialize(after)]);
      const { changes, failure } = await observe(bytes, sizes);
      expect(failure).toMatch(/^the watch (sent garbage|ended)/);
      expect(changes).toEqual(changesIn(before).slice(0, changes.length));
    }),
  );
});
