import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import type { Address, Copy, Present, Store } from '../../src/engine/store.ts';
import { EMPTY_DOCUMENT } from '../../src/lock/document.ts';
import { ANNOTATION, CARRIED_PREFIX } from '../../src/protocol/names.ts';
import { eventually } from './eventually.ts';

export interface StoreUnderTest {
  store: Store;
  /** Another client of the same records. By default `store` itself. */
  peer?: Store;
  /** Takes an idle record away as the store's own clean-up would. Nobody watches it meanwhile. */
  collect(address: Address): unknown;
  /** For a store that holds the keys of one lock and nothing else. */
  keysOf?: string;
}

const OPTIONS = { timeoutMs: 30_000 };

const CARRIED = 'example.com/carried-a';

/** Text that a careless edit of JSON would damage, or would take for a part of the document. */
const AWKWARD = `{"annotations":{},"${CARRIED}":"x"} \\1 \\& $& %1 \u0000\n\u2028 é🔒 / \\" \\`;

const documentOf = (text: string) => ({
  annotations: { 'example.com/note': text },
  spec: { holderIdentity: '', leaseDurationSeconds: 15 },
});

function present(outcome: { kind: string }) {
  expect(outcome).toMatchObject({ kind: 'present' });
  return outcome as Present;
}

/** What the engine relies on in every `Store`. Call it inside a `describe`. */
export function storeContract(setUp: () => StoreUnderTest | Promise<StoreUnderTest>) {
  const promise = (name: string, body: (subject: Awaited<ReturnType<typeof open>>) => unknown) =>
    test(name, async () => body(await open()));

  async function open() {
    const subject = await setUp();
    const { store, peer = store, keysOf } = subject;
    const unique = `r-${randomUUID().slice(0, 8)}`;
    const address: Address = keysOf ? { name: keysOf, key: unique } : { name: unique };
    const create = async (at = address) => present(await store.create(at, OPTIONS));
    const write = async (base: Present, text: string, at = address) =>
      present(await store.write(at, base, documentOf(text), OPTIONS));
    const read = async (at = address) => {
      const copy = await peer.read(at, OPTIONS);
      if (copy.kind === 'failed') throw new Error(copy.detail);
      return copy;
    };
    const annotate = async (base: Present, text: string, name = CARRIED) =>
      present(await store.annotate(address, base, { name, text }, OPTIONS));
    const collect = () => subject.collect(address);
    return { store, peer, address, unique, keysOf, create, write, annotate, read, collect };
  }

  promise('a record is absent until it is made, and is made empty', async ({ create, read }) => {
    const before = await read();
    expect(before.kind).toBe('absent');
    const made = await create();
    expect(made).toMatchObject({ deleting: false, uid: expect.stringMatching(/./) });
    expect(made.document).toEqual(EMPTY_DOCUMENT);
    expect(made.version).toBeGreaterThan(before.version);
    expect(await read()).toMatchObject({ kind: 'present', version: made.version, uid: made.uid });
  });

  promise(
    'a record can be made with a document, and then tells its first version',
    async (subject) => {
      const { store, address, write, annotate, read } = subject;
      const document = { annotations: { [ANNOTATION.data]: '{}' }, spec: { holderIdentity: 'a' } };
      const made = present(await store.create(address, OPTIONS, document));
      const first = { document, version: made.version, firstVersion: made.version };
      expect([made, await read()]).toMatchObject([first, first]);
      // A later copy may not know it, but never has another.
      const patched = await annotate(made, '{}', `${CARRIED_PREFIX}a`);
      for (const later of [patched, await write(patched, 'later'), present(await read())]) {
        expect(later.firstVersion ?? made.version).toBe(made.version);
      }
    },
  );

  promise('of many who make a record at once, one succeeds', async ({ store, peer, address }) => {
    const clients = [store, peer, store, peer, store, peer];
    const outcomes = await Promise.all(clients.map((client) => client.create(address, OPTIONS)));
    expect(outcomes.filter(({ kind }) => kind === 'present')).toHaveLength(1);
    expect(outcomes.filter(({ kind }) => kind === 'conflict')).toHaveLength(5);
  });

  promise('making a record again leaves it as it is', async (subject) => {
    const { store, address, create, write, read } = subject;
    const written = await write(await create(), 'kept');
    expect((await store.create(address, OPTIONS)).kind).toBe('conflict');
    expect(await read()).toMatchObject({ version: written.version, document: written.document });
  });

  promise('a write raises the version, keeps the uid, and is read back', async (subject) => {
    const made = await subject.create();
    const text = 'quotes \'"\\, a line\nbreak, \u0000, $1 %s and 🔒';
    const written = await subject.write(made, text);
    expect(written.version).toBeGreaterThan(made.version);
    expect(written.uid).toBe(made.uid);
    expect(written.document).toEqual(documentOf(text));
    const copy = present(await subject.read());
    expect([copy.version, copy.document]).toEqual([written.version, documentOf(text)]);
  });

  promise('a write replaces the whole document, up to the largest', async (subject) => {
    const { store, address, create, write, read } = subject;
    const large = { annotations: { 'example.com/large': 'x'.repeat(200 * 1024) }, spec: {} };
    present(await store.write(address, await write(await create(), 'gone'), large, OPTIONS));
    expect(present(await read()).document).toEqual(large);
  });

  promise('a write on an outdated copy is a conflict, and changes nothing', async (subject) => {
    const { peer, address, create, write, read } = subject;
    const outdated = await write(await create(), 'same');
    const current = await write(await write(outdated, 'other'), 'same');
    const outcome = await peer.write(address, outdated, documentOf('late'), OPTIONS);
    if (outcome.kind !== 'conflict') expect.fail(`not a conflict: ${outcome.kind}`);
    const expected = { version: current.version, document: current.document };
    expect(outcome.current ?? expected).toMatchObject(expected);
    expect(await read()).toMatchObject(expected);
  });

  promise('of many writes on one copy, one succeeds', async (subject) => {
    const { store, peer, address, create, read } = subject;
    const base = await create();
    const outcomes = await Promise.all(
      [store, peer, store, peer, store, peer].map((client, index) =>
        client.write(address, base, documentOf(`writer ${index}`), OPTIONS),
      ),
    );
    const winners = outcomes.filter((outcome) => outcome.kind === 'present');
    expect(winners).toHaveLength(1);
    expect(outcomes.filter(({ kind }) => kind === 'conflict')).toHaveLength(5);
    expect(present(await read()).document).toEqual(winners[0]!.document);
  });

  promise('a write never brings back a record that has gone', async (subject) => {
    const { store, address, create, write, read, collect } = subject;
    const last = await write(await create(), 'last');
    await collect();
    expect((await store.write(address, last, documentOf('late'), OPTIONS)).kind).toBe('conflict');
    expect((await read()).kind).toBe('absent');
  });

  promise('versions rise across collection, and the uid changes', async (subject) => {
    const { store, address, create, write, read, collect } = subject;
    const first = await create();
    const last = await write(await write(first, 'one'), 'two');
    await collect();
    const gone = await read();
    expect(gone.version).toBeGreaterThanOrEqual(last.version);
    const again = await create();
    expect(again.version).toBeGreaterThan(gone.version);
    expect(again.uid).not.toBe(first.uid);
    expect(again.document).toEqual(EMPTY_DOCUMENT);
    for (const base of [first, last]) {
      expect((await store.write(address, base, documentOf('late'), OPTIONS)).kind).toBe('conflict');
    }
  });

  promise('an annotation is set on an outdated copy, and all else is kept', async (subject) => {
    const { store, address, create, write, annotate, read } = subject;
    const outdated = await create();
    let last = await write(outdated, AWKWARD);
    const { annotations, spec } = last.document;
    for (const text of [AWKWARD, 'short', '', AWKWARD.repeat(200), 'last']) {
      const annotated = await annotate(outdated, text);
      expect(annotated.version).toBeGreaterThan(last.version);
      expect(annotated.uid).toBe(outdated.uid);
      const document = { annotations: { ...annotations, [CARRIED]: text }, spec };
      const copy = present(await read());
      expect([annotated.document, copy.document]).toEqual([document, document]);
      expect(copy.version).toBe(annotated.version);
      // A write that hasn't seen the annotation can't drop it.
      expect((await store.write(address, last, EMPTY_DOCUMENT, OPTIONS)).kind).toBe('conflict');
      last = annotated;
    }
    expect((await write(last, 'consumed')).document).toEqual(documentOf('consumed'));
  });

  promise('annotations that are set at once on an empty record all land', async (subject) => {
    const made = await subject.create();
    const names = ['', 'a', 'aa', '.a', '-a', 'b'].map((end) => CARRIED + end);
    await Promise.all(names.map((name) => subject.annotate(made, name, name)));
    const annotations = Object.fromEntries(names.map((name) => [name, name]));
    expect(present(await subject.read()).document).toEqual({ annotations, spec: {} });
  });

  promise('an annotation and a write that race never undo each other', async (subject) => {
    const { peer, address, create, annotate, read } = subject;
    let base = await create();
    for (let round = 0; round < 10; round++) {
      const [written] = await Promise.all([
        peer.write(address, base, documentOf(`${round}`), OPTIONS),
        annotate(base, `${round}`),
      ]);
      const { annotations, spec } = (written.kind === 'present' ? written : base).document;
      base = present(await read());
      const expected = { annotations: { ...annotations, [CARRIED]: `${round}` }, spec };
      expect(base.document).toEqual(expected);
    }
  });

  promise('an annotation reaches neither a record that has gone nor the next', async (subject) => {
    const { store, address, create, read, collect } = subject;
    const first = await create();
    const late = () => store.annotate(address, first, { name: CARRIED, text: 'late' }, OPTIONS);
    await collect();
    expect((await late()).kind).toBe('conflict');
    expect((await read()).kind).toBe('absent');
    const { version } = await create();
    expect((await late()).kind).toBe('conflict');
    const copy = present(await read());
    expect([copy.version, copy.document]).toEqual([version, EMPTY_DOCUMENT]);
  });

  promise('a watch is told of an annotation, small or large', async (subject) => {
    const made = await subject.create();
    const copies: Copy[] = [];
    const watch = subject.peer.watch(subject.address, (copy) => copies.push(copy));
    await eventually(() => copies.length > 0);
    for (const text of [AWKWARD, 'é'.repeat(8000)]) {
      const { version, document } = await subject.annotate(made, text);
      const told = expect.objectContaining({ version, document });
      // Sooner than a watch's regular read, so it is the announcement that brings it.
      await eventually(() => expect(copies).toContainEqual(told), { timeoutMs: 14_000 });
    }
    watch.close();
  });

  promise('any text is a key, with a record of its own', async (subject) => {
    const { address, unique, keysOf, create, write, read } = subject;
    const endings = ['', ' ', 'a', 'A', '/../a', "'; DROP TABLE x; --", '{a}*\r\n\u0000', '🔒é'];
    const addresses: Address[] = endings.map((end) => ({ ...address, key: unique + end }));
    if (!keysOf) addresses.push(address);
    await Promise.all(addresses.map(async (at, index) => write(await create(at), `${index}`, at)));
    for (const [index, at] of addresses.entries()) {
      expect(present(await read(at)).document).toEqual(documentOf(`${index}`));
    }
  });

  promise('a watch gives the current copy, then changes, until it is closed', async (subject) => {
    const { peer, address, create, write } = subject;
    const closed: Copy[] = [];
    const open: Copy[] = [];
    const sees = (copies: Copy[], { version, uid, document }: Present) =>
      eventually(() =>
        expect(copies).toContainEqual(expect.objectContaining({ version, uid, document })),
      );
    const first = peer.watch(address, (copy) => closed.push(copy));
    expect(closed).toEqual([]);
    await eventually(() => expect(closed[0]?.kind).toBe('absent'));
    const written = await write(await create(), 'one');
    await sees(closed, written);

    const second = peer.watch(address, (copy) => open.push(copy));
    await sees(open, written);
    first.close();
    const count = closed.length;
    await sees(open, await write(written, 'x'.repeat(20_000)));
    second.close();
    expect(closed).toHaveLength(count);
  });
}
