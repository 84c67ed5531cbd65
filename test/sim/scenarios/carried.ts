import assert from 'node:assert/strict';
import { type Sidecar, Stage } from '../stage.ts';
import { ADMIN } from '../world/server.ts';

const A = { name: 'a' };
const TIMED_OUT = { kind: 'failed', code: 'unavailable', detail: 'timed out' } as const;

/**
 * A mutex with a lease of 6 s leaves a renewal 2 s. Its holder must keep it while four rivals join
 * the queue and leave it again, whenever they start. The arguments are their longest round trips.
 * Returns the least time that a renewal had left in each of 20 runs, from the shortest up.
 */
async function holdAmidRivals(holderMs: number, rivalsMs: number) {
  const margins: number[] = [];
  for (let startMs = 0; startMs < 2000; startMs += 100) {
    const stage = new Stage();
    stage.server.declare('a', { leaseDurationSeconds: 6 });
    const [holder, ...rivals] = [holderMs, ...Array(4).fill(rivalsMs)].map((roundTripMs, index) => {
      const sidecar = stage.sidecar(`s${index}`);
      Object.assign(sidecar.link, { distanceMs: roundTripMs / 4, latencyMs: roundTripMs / 4 });
      return sidecar;
    });
    const held = holder!.hold();
    await stage.pass(3000, () => held.grant);
    const comeAndGo = (rival: Sidecar) => {
      const waiter = rival.hold();
      waiter.onEvent = () => {
        waiter.onEvent = undefined;
        rival.host.after(5, () => {
          waiter.connection.close();
          comeAndGo(rival);
        });
      };
    };
    for (const rival of rivals) rival.host.after(startMs, () => comeAndGo(rival));
    await stage.pass(7000);
    assert.deepEqual(held.story, ['granted'], `the rivals started after ${startMs} ms`);
    let [endsAt, leastMs] = [Infinity, Infinity];
    for (const event of held.events) {
      leastMs = Math.min(leastMs, endsAt - event.at);
      if ('validForMs' in event) endsAt = event.at + event.validForMs;
    }
    margins.push(leastMs);
  }
  return margins.toSorted((a, b) => a - b);
}

/** A holder that loses every race from its grant on, and so needs `q` to carry its renewals. */
async function holdAndLoseRaces() {
  const stage = new Stage();
  stage.server.declare('a', { leaseDurationSeconds: 6 });
  const [p, q] = [stage.sidecar('p'), stage.sidecar('q')];
  const held = await stage.settled(p.hold());
  p.link.write = (address, _base, _document, options) =>
    p.link.call('write', address, options, () => ({ kind: 'conflict' }) as const);
  return { stage, q, held };
}

export const CARRIED_SCENARIOS: Record<string, () => Promise<void>> = {
  async 'a slow holder keeps a busy mutex among quick rivals'() {
    // The worst run depends on the seed, so the median is judged. No run may lose the hold.
    const leftMs = (await holdAmidRivals(700, 40))[10]!;
    assert.ok(leftMs > 1000, String(leftMs));
  },

  async 'a holder keeps a busy mutex while the store is slow for all'() {
    const leftMs = (await holdAmidRivals(450, 450))[0]!;
    assert.ok(leftMs > 300, String(leftMs));
  },

  async "a rival that keeps losing races still writes, if it has a holder's renewal to carry"() {
    const { stage, q, held } = await holdAndLoseRaces();
    await stage.pass(2500);
    const sent: string[] = [];
    const [write, annotate] = [q.link.write.bind(q.link), q.link.annotate.bind(q.link)];
    q.link.write = (...call) => {
      if (sent.push('write') <= 2) stage.server.annotate(A, { rival: String(sent.length) });
      return write(...call);
    };
    q.link.annotate = (...call) => {
      sent.push('patch');
      return annotate(...call);
    };
    q.hold();
    await stage.pass(2000);
    assert.deepEqual(sent.slice(0, 3), ['write', 'write', 'write']);
    assert.deepEqual(held.story, ['granted']);
  },

  async "a rival that gives way to a late holder still carries that holder's renewal"() {
    const { stage, q, held } = await holdAndLoseRaces();
    const waiter = q.hold();
    await stage.pass(3000);
    waiter.connection.close();
    await stage.pass(1500);
    assert.deepEqual(held.story, ['granted']);
  },

  async 'patches that land after their hold has ended change no data'() {
    const stage = new Stage();
    const [p, q] = [stage.sidecar('p'), stage.sidecar('q')];
    // For its join and for its data, p loses every race until it has sent a patch, which is held up.
    const delayed: Record<string, string>[] = [];
    let losesRaces = false;
    const write = p.link.write.bind(p.link);
    p.link.write = (...call) => {
      if (losesRaces) stage.server.annotate(A, { rival: String(stage.now) });
      return write(...call);
    };
    p.link.annotate = (address, _base, { name, text }, options) => {
      delayed.push({ [name]: text });
      losesRaces = false;
      return p.link.call('patch', address, options, () => TIMED_OUT);
    };
    const save = async (sidecar: Sidecar, x: string) => {
      losesRaces = sidecar === p;
      const held = sidecar.hold();
      await stage.pass(1000);
      losesRaces = sidecar === p;
      await stage.outcome(sidecar.engine.hold(held.grant.id).patchData({ x }), 1000);
      await stage.outcome(sidecar.engine.release(held.grant.id));
      await stage.pass(100);
    };
    await save(p, 'old');
    p.crash();
    await save(q, 'new');
    assert.equal(delayed.length, 2);
    for (const patch of delayed) {
      stage.server.patch(A, stage.record().uid!, patch, ADMIN);
      await stage.pass(100);
      await stage.settled(q.hold());
    }
    assert.equal(stage.record().data, '{"x":"new"}');
  },
};
