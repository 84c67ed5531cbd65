import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Continuity } from '../../src/stores/quorum/continuity.ts';
import { recordText, spaceText } from '../../src/stores/quorum/layout.ts';
import { type Change, type Entry, type Session, pathIn } from '../../src/stores/quorum/session.ts';
import { Sweeper } from '../../src/stores/quorum/sweeper.ts';
import { Dice } from '../sim/world/dice.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A store whose history a test sets by hand. test/stores has the real ones. */
function fakeStore() {
  const entries = new Map<string, Entry>();
  const progress = { epoch: '1', writes: 0 };
  let stamps = 0;
  const put = (path: string, value: string) => entries.set(path, { value, stamp: `${++stamps}` });
  const session = {
    look: async (path: string) => ({ ...progress, entry: entries.get(path) }),
    position: async () => [0, 0],
    read: async (paths: string[]) => paths.map((path) => entries.get(path)),
    list: async (directory: string) => ({
      entries: [...entries]
        .filter(([path]) => path.startsWith(directory))
        .map(([path, entry]) => [path.split('/').at(-1), entry]),
    }),
    async commit({ path, stamp, value }: Change) {
      if (entries.get(path)?.stamp !== stamp) return { done: false };
      if (value === undefined) entries.delete(path);
      else put(path, value);
      return { done: true };
    },
  } as unknown as Session;
  return { entries, progress, put, session, ask: (one: Continuity) => one.confirm(session, true) };
}

test('a run outlasts an election if a process knew the store just before, also as the count wraps', async () => {
  const { progress, ask } = fakeStore();
  const [witness, newcomer] = [new Continuity(), new Continuity()];
  progress.writes = 2 ** 31 - 1;
  const run = await ask(witness);
  Object.assign(progress, { epoch: '2', writes: -(2 ** 31) });
  await expect(ask(newcomer)).rejects.toThrow('new leader');
  expect([await ask(witness), await ask(newcomer)]).toEqual([run, run]);
});

test('an old memory carries no run over an election', async () => {
  const { progress, ask } = fakeStore();
  const sleeper = new Continuity();
  const run = await ask(sleeper);
  vi.advanceTimersByTime(31_000);
  progress.epoch = '2';
  await expect(ask(sleeper)).rejects.toThrow('new leader');
  vi.advanceTimersByTime(9000);
  expect(await ask(new Continuity())).not.toBe(run);
});

test('a lost write is noticed even after others have carried the run on and written past it', async () => {
  const { progress, ask } = fakeStore();
  const [writer, bystander] = [new Continuity(), new Continuity()];
  const run = await ask(writer);
  await ask(bystander);
  writer.wrote(run, { epoch: '1', writes: 1 });
  progress.epoch = '2';
  expect(await ask(bystander)).toBe(run);
  progress.writes = 100;
  expect(await ask(writer)).not.toBe(run);
});

test('a lost write is noticed though its epoch was never confirmed, and two more have followed', async () => {
  const { progress, ask } = fakeStore();
  const [writer, bystander] = [new Continuity(), new Continuity()];
  const run = await ask(writer);
  await ask(bystander);
  writer.wrote(run, { epoch: '2', writes: 5 });
  for (const later of [{ epoch: '3' }, { epoch: '4', writes: 20 }]) {
    Object.assign(progress, later);
    expect(await ask(bystander)).toBe(run);
  }
  expect(await ask(writer)).not.toBe(run);
});

/** Random writes, silences, elections and restores. Returns how often each promise was at stake. */
async function storm(seed: number) {
  const dice = new Dice(seed);
  const { entries, progress, ask } = fakeStore();
  const processes = [0, 1, 2].map(() => new Continuity());
  /** Each write, with the processes that have seen it. */
  let writes: { run: string; at: number; seenBy: Set<object> }[] = [];
  const lost: (typeof writes)[number][] = [];
  let backup = { entries: new Map(entries), count: 0 };
  let epoch = 1;
  const stakes = { elections: 0, restores: 0 };
  const look = async (one: Continuity) => {
    const run = await ask(one).catch(() => undefined);
    if (run === undefined) return undefined;
    expect(lost.filter((write) => write.run === run && write.seenBy.has(one))).toEqual([]);
    for (const write of writes) write.seenBy.add(one);
    return run;
  };
  for (let step = 0; step < 60; step++) {
    const one = dice.pick(processes);
    const what = dice.pick(['write', 'write', 'look', 'wait', 'elect', 'back up', 'restore']);
    const run = what === 'write' || what === 'look' ? await look(one) : undefined;
    if (what === 'write' && run) {
      progress.writes = writes.push({ run, at: performance.now(), seenBy: new Set([one]) });
      one.wrote(run, { ...progress });
    }
    if (what === 'wait') vi.advanceTimersByTime(dice.pick([1000, 9000, 31_000]));
    if (what === 'back up') backup = { entries: new Map(entries), count: writes.length };
    if (what === 'elect') {
      const before = lost.length === 0 && (await look(one));
      progress.epoch = String(++epoch);
      vi.advanceTimersByTime(dice.pick([0, 29_000]));
      if (before) expect(await look(one), 'an election keeps the run').toBe(before);
      stakes.elections += Number(Boolean(before));
    }
    if (what === 'restore') {
      const [first] = writes.slice(backup.count);
      lost.push(...writes.slice(backup.count));
      writes = writes.slice(0, backup.count);
      entries.clear();
      for (const entry of backup.entries) entries.set(...entry);
      Object.assign(progress, { epoch: String(++epoch), writes: backup.count });
      if (!first || performance.now() - first.at < 30_000) continue;
      for (const each of [one, ...processes]) expect(await look(each)).not.toBe(first.run);
      stakes.restores += 1;
    }
  }
  return stakes;
}

test('in random histories, an election keeps the run and a restore that can be noticed ends it', async () => {
  const total = { elections: 0, restores: 0 };
  for (let seed = 1; seed <= 3000; seed++) {
    const { elections, restores } = await storm(seed);
    total.elections += elections;
    total.restores += restores;
  }
  expect(Math.min(total.elections, total.restores)).toBeGreaterThan(100);
});

test('a held record is dropped only once the sweeper has seen it unchanged for its time', async () => {
  const { entries, put, session } = fakeStore();
  const held = (version: string) =>
    recordText({ version, uid: '1', pin: '1', expires: 1, keepMs: 100_000 }, '{}');
  const [dead, renewed] = [pathIn('s/keys', 'aa'), pathIn('s/keys', 'bb')];
  put('s/space', spaceText({ id: 'i', pin: '1', run: 'r', base: '1', floor: '1' }));
  put(dead, held('7'));
  const sweeper = new Sweeper();
  const left: boolean[] = [];
  for (const version of ['8', '9', '10']) {
    put(renewed, held(version));
    sweeper.start(session, 's');
    await vi.advanceTimersByTimeAsync(60_000);
    left.push(entries.has(dead));
  }
  expect(left).toEqual([true, true, false]);
  expect(entries.has(renewed)).toBe(true);
  expect(JSON.parse(entries.get('s/space')!.value).floor).toBe('7');
});
