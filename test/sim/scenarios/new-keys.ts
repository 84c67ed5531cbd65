// Keys that are granted by the write that makes their record, and how long a key is kept in mind.
import assert from 'node:assert/strict';
import type { Present } from '../../../src/engine/store.ts';
import { ANNOTATION } from '../../../src/protocol/names.ts';
import type { LockInfo } from '../../../src/protocol/wire.ts';
import { type Sidecar, Stage } from '../stage.ts';
import { ADMIN } from '../world/server.ts';

const D = 6000;
const KEY = { name: 'a', key: 'k' };

class NewKey extends Stage {
  readonly p = this.sidecar('p');
  readonly q = this.sidecar('q');
  writes = 0;

  constructor() {
    super();
    this.server.declare('a', { leaseDurationSeconds: D / 1000, keys: { store: 'kubernetes' } });
    this.server.onChange = ({ key }) => (this.writes += Number(key === KEY.key));
  }

  take(sidecar: Sidecar) {
    return this.settled(sidecar.hold('a', { key: KEY.key }));
  }

  async cycle(sidecar: Sidecar, times = 1) {
    for (let round = 0; round < times; round++) {
      const ear = sidecar.hold('a', { key: KEY.key });
      await this.pass(D, () => ear.grant);
      await this.outcome(sidecar.engine.release(ear.grant.id));
    }
  }

  async tryOnce(sidecar: Sidecar) {
    const ear = await this.settled(sidecar.hold('a', { key: KEY.key, waitSeconds: 0 }));
    assert.deepEqual(ear.story, ['busy']);
  }

  async shownToken() {
    const state = await this.outcome(this.sidecar('reader').engine.state(KEY));
    return (state as LockInfo).holders[0]!.token;
  }

  delete() {
    assert.ok(this.server.remove(KEY, this.server.read(KEY) as Present, ADMIN));
  }
}

export const NEW_KEY_SCENARIOS: Record<string, () => Promise<void>> = {
  async 'a new key is granted in one write, and others see its token'() {
    const stage = new NewKey();
    const { grant } = await stage.take(stage.p);
    assert.equal(stage.writes, 1);
    assert.equal(await stage.shownToken(), grant.token);
    await stage.take(stage.q);
    assert.equal(await stage.shownToken(), grant.token);
  },

  async 'a key that is taken again and again costs two calls each time'() {
    const stage = new NewKey();
    for (const expected of [3, 4, 2, 2]) {
      const { calls } = stage.p.link;
      await stage.settled(await stage.cycle(stage.p));
      // The first two times, the lock or the key is read too.
      assert.ok(stage.p.link.calls - calls <= expected);
    }
  },

  async 'a sidecar stops watching a key that only others keep busy'() {
    const stage = new NewKey();
    const { connection } = await stage.take(stage.p);
    await stage.tryOnce(stage.q);
    assert.equal(stage.q.link.streams.size, 2, 'the key and its lock');
    connection.close();
    await stage.cycle(stage.p, 40);
    assert.equal(stage.q.link.streams.size, 1);
  },

  async 'a try removes a dead holder of a key, however much else changes its record'() {
    const stage = new NewKey();
    await stage.take(stage.p);
    stage.p.crash();
    await stage.tryOnce(stage.q);
    for (let edit = 0; edit < 100; edit++) stage.server.annotate(KEY, { edit: String(edit) });
    await stage.pass(1.1 * D);
    assert.deepEqual(stage.record(KEY).holders, []);
  },

  async 'the tokens of a key rise however often its record is made again'() {
    const stage = new NewKey();
    let last = 0n;
    for (let round = 0; round < 3; round++) {
      const { grant, connection } = await stage.take(stage.sidecar(`p${round}`));
      assert.ok(BigInt(grant.token) > last);
      last = BigInt(grant.token);
      if (round > 0) await stage.settled(connection.close());
      stage.delete();
    }
  },

  async 'after an edit by hand a new key shows no token, until its holder hears of it'() {
    const stage = new NewKey();
    const ear = await stage.take(stage.p);
    stage.p.link.partition(500);
    stage.server.annotate(KEY, { team: 'shop' });
    await stage.take(stage.q);
    assert.equal(await stage.shownToken(), undefined);
    await stage.pass(500);
    assert.equal(await stage.shownToken(), ear.grant.token);
    assert.deepEqual(ear.story, ['granted']);
  },

  async "writers that can't tell a new key's token carry its holder's renewals"() {
    const stage = new NewKey();
    const shared = { key: KEY.key, mode: 'shared' } as const;
    stage.p.link.distanceMs = 15;
    const ear = stage.p.hold('a', shared);
    await stage.pass(D, () => ear.grant);
    stage.server.annotate(KEY, { team: 'shop' });
    const rivals = [stage.q, stage.sidecar('r')];
    for (let turn = 0; turn * 15 < D; turn++) {
      const { connection } = rivals[turn % 2]!.hold('a', shared);
      await stage.pass(15);
      connection.close();
    }
    assert.deepEqual(ear.story, ['granted']);
  },

  async "a writer that can't tell a new key's token keeps a revocation of it"() {
    const stage = new NewKey();
    const ear = await stage.take(stage.p);
    stage.p.link.partition(D / 4);
    stage.server.annotate(KEY, { [ANNOTATION.revoke]: ear.grant.token });
    await stage.take(stage.q);
    await stage.pass(D / 2);
    assert.deepEqual(ear.story, ['granted', 'yield revoked']);
  },

  async "a sidecar that can't tell the token of its own grant asks again"() {
    const stage = new NewKey();
    const { link } = stage.p;
    link.mishap = (verb) => (verb === 'create' ? 'lost reply' : undefined);
    const ear = await stage.take(stage.p);
    link.mishap = undefined;
    const unseen = stage.record(KEY).holders[0]!.token;
    stage.server.annotate(KEY, { team: 'shop' });
    await stage.pass(D, () => ear.grant);
    assert.ok(BigInt(ear.grant.token) > BigInt(unseen));
  },

  async 'a durable hold of a new key has its token stored'() {
    const stage = new NewKey();
    const { grant } = await stage.settled(stage.p.hold('a', { ...KEY, durable: true, owner: 'x' }));
    const { holders, pendingToken } = stage.record(KEY);
    assert.deepEqual([holders[0]!.token, pendingToken], [grant.token, undefined]);
  },

  async 'a write that makes a key and lands late blocks it for one lease duration at most'() {
    const stage = new NewKey();
    const { p } = stage;
    for (let index = 0; index < 12; index++) p.hold('a', { key: `held-${index}` });
    await stage.pass(D);
    const { server } = stage;
    const create = server.create.bind(server);
    let again = () => {};
    server.create = (...call) => ((again = () => void create(...call)), create(...call));
    const { connection } = await stage.take(p);
    await stage.settled(connection.close());
    await stage.pass(2 * D);
    stage.delete();
    again();
    const next = await stage.take(stage.q);
    await stage.pass(1.2 * D);
    assert.ok(next.grant);
  },
};
