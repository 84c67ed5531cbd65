import { expect, test } from 'vitest';
import { consistently, eventually, sleep, startSidecar } from '../../support/index.ts';
import { Relay } from '../relay.ts';
import { ROOMY_LEASE, SHORT_LEASE, sleepUntil, urlOf } from '../stage.ts';

const EXPIRED = { code: 'lost', reason: 'expired' };

/** A hold is never trusted past its window, however late or seldom the client hears of it. */
export function windowCases() {
  test.concurrent('a wait with a limit ends although the sidecar is frozen', async ({ driver }) => {
    const frozen = await startSidecar();
    frozen.signal('SIGSTOP');
    const at = { name: 'frozen', url: urlOf(frozen) };
    const errors = await Promise.all([
      driver.refusal('tryAcquire', at),
      driver.refusal('acquire', { ...at, waitSeconds: 0.1 }),
    ]);
    expect(errors).toMatchObject([{ code: 'unavailable' }, { code: 'unavailable' }]);
    await frozen.kill();
  });

  test.concurrent('a frozen sidecar: the hold ends before the next one begins', async (t) => {
    const { stage, driver } = t;
    const [name, frozen] = await Promise.all([
      stage.lock(SHORT_LEASE),
      startSidecar({ in: stage.ns }),
    ]);
    const held = await driver.acquire({ name, url: urlOf(frozen) });
    const rival = await stage.rival(name);
    await rival.next('waiting');
    frozen.signal('SIGSTOP');
    await rival.next('granted');
    expect(held.events.slice(1)).toMatchObject([EXPIRED, EXPIRED]);
    expect(await driver.remainingMs(held.grant)).toBe(0);
    const { hold } = held.grant;
    expect(await driver.refusal('setData', { hold, patch: { a: '1' } })).toMatchObject(EXPIRED);
    expect(await driver.refusal('release', { hold })).toMatchObject(EXPIRED);
    await frozen.kill();
  });

  test.concurrent('a release returns although the sidecar is frozen', async ({ driver }) => {
    const frozen = await startSidecar();
    const held = await driver.acquire({ name: 'frozen', url: urlOf(frozen) });
    frozen.signal('SIGSTOP');
    await driver.call('release', { hold: held.grant.hold });
    expect(await driver.remainingMs(held.grant)).toBe(0);
    frozen.signal('SIGCONT');
    await eventually(async () => (await frozen.api.get('/v1/holds')).body.holds.length === 0);
    await frozen.kill();
  });

  test.concurrent('renewals carry a hold past its first window', async ({ stage, driver }) => {
    const held = await driver.acquire({ name: await stage.lock(SHORT_LEASE) });
    await sleep((await driver.remainingMs(held.grant)) + 500);
    expect(await driver.remainingMs(held.grant)).toBeGreaterThan(0);
    expect(held.names).toEqual(['granted']);
    await driver.call('release', { hold: held.grant.hold });
  });

  test.concurrent('an event that is read late gives no more time', async ({ stage, driver }) => {
    const relay = await Relay.start(stage.tcp);
    relay.pause();
    const held = driver.send('acquire', { name: await stage.lock(ROOMY_LEASE), url: relay.url });
    const deliverLate = async (name: string) => {
      const delivery = await relay.holding(name);
      await sleep(1000);
      relay.deliverThrough(delivery);
    };
    await deliverLate('granted');
    const grant = await held.next('granted');
    const firstEnd = relay.windowEnd;
    expect(await driver.remainingMs(grant)).toBeGreaterThan(0);
    expect(await driver.trustedUntil(grant)).toBeLessThanOrEqual(firstEnd + 1);

    await deliverLate('renewed');
    await eventually(async () => (await driver.trustedUntil(grant)) > firstEnd);
    expect(await driver.trustedUntil(grant)).toBeLessThanOrEqual(relay.windowEnd + 1);
    relay.resume();
    await driver.call('release', { hold: grant.hold });
  });

  test.concurrent('a grant that is read after its window is not handed over', async (t) => {
    const { stage, driver } = t;
    const relay = await Relay.start(stage.tcp);
    relay.pause();
    const held = driver.send('acquire', { name: await stage.lock(SHORT_LEASE), url: relay.url });
    const stale = await relay.holding('granted');
    await sleepUntil(stale.windowEnd);
    relay.deliverThrough(stale);
    await consistently(() => expect(held.events).toEqual([]), 500);
    relay.resume();
    const grant = await held.next('granted');
    expect(grant.token).toBe(stale.event.token);
    await driver.call('release', { hold: grant.hold });
  });

  test.concurrent('a hold that ran out stays over, and taken until its release', async (t) => {
    const { stage, driver } = t;
    const [name, relay] = await Promise.all([stage.lock(SHORT_LEASE), Relay.start(stage.tcp)]);
    const held = await driver.acquire({ name, url: relay.url });
    relay.pause();
    const rival = await stage.rival(name);
    await sleepUntil(relay.windowEnd);
    expect(await driver.remainingMs(held.grant)).toBe(0);
    expect(await held.next('ended')).toMatchObject(EXPIRED);
    relay.resume();
    await consistently(async () => expect(await driver.remainingMs(held.grant)).toBe(0), 500);
    expect(rival.names).toEqual(['waiting']);
    expect(await driver.refusal('release', { hold: held.grant.hold })).toMatchObject(EXPIRED);
    await rival.next('granted');
  });

  test.concurrent('an app that was paused finds its hold over at once', async (t) => {
    const { stage, startDriver } = t;
    const [name, driver] = [await stage.lock(), startDriver()];
    const held = await driver.acquire({ name, ttlSeconds: 6 });
    driver.child.signal('SIGSTOP');
    await (await stage.rival(name)).next('granted');
    const remaining = driver.remainingMs(held.grant);
    driver.child.signal('SIGCONT');
    expect(await remaining).toBe(0);
    expect(await held.next('ended')).toMatchObject({ code: 'lost' });
    await driver.child.kill();
  });

  test.concurrent('a TTL ends a hold, and renew restarts it', async ({ stage, driver }) => {
    const name = await stage.lock();
    const held = await driver.acquire({ name, ttlSeconds: 8 });
    const firstEnd = (await driver.remainingMs(held.grant)) + performance.now();
    await sleep(1500);
    await driver.call('renew', { hold: held.grant.hold });
    expect(await driver.trustedUntil(held.grant)).toBeGreaterThan(firstEnd);
    const { code, reason } = await held.next('ended');
    expect(['lost ttl', 'lost expired']).toContain(`${code} ${reason}`);
    await stage.reaches(name, 0);
    expect(await driver.refusal('renew', { hold: held.grant.hold })).toMatchObject({ code });
  });
}
