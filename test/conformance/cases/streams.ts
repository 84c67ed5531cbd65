import { expect, test } from 'vitest';
import { consistently, startSidecar } from '../../support/index.ts';
import { BREAKS, UNKNOWN, speakAsLaterSidecar } from '../faults.ts';
import { Relay } from '../relay.ts';
import { urlOf } from '../stage.ts';

const DISCONNECTED = { code: 'lost', reason: 'disconnected' };

/** What a client makes of all that a stream can say or suffer. */
export function streamCases() {
  test.concurrent('a yield stops the work, and the hold stands until its release', async (t) => {
    const { stage, driver } = t;
    const name = await stage.lock();
    const held = await driver.acquire({ name });
    const { hold, token } = held.grant;
    const rival = await stage.rival(name);
    await stage.revoke(name, token);
    expect(await held.next('stop')).toMatchObject({ code: 'yield', reason: 'revoked' });
    await driver.call('setData', { hold, patch: { step: 'last' } });
    expect(await driver.remainingMs(held.grant)).toBeGreaterThan(0);
    expect([held.names, rival.names]).toEqual([['granted', 'stop'], ['waiting']]);
    await driver.call('release', { hold });
    expect(await held.next('ended')).toMatchObject({ code: 'released' });
    expect((await rival.next('granted')).data).toEqual({ step: 'last' });
  });

  test.concurrent('a yield that is ignored ends in a loss', async ({ stage, driver }) => {
    const name = await stage.lock({ yieldGraceSeconds: 1 });
    const held = await driver.acquire({ name });
    await stage.revoke(name, held.grant.token);
    const lost = { code: 'lost', reason: 'revoked' };
    expect(await held.next('ended')).toMatchObject(lost);
    expect(await driver.remainingMs(held.grant)).toBe(0);
    expect(await driver.refusal('release', { hold: held.grant.hold })).toMatchObject(lost);
  });

  for (const [how, act] of Object.entries(BREAKS)) {
    test.concurrent(`a stream that ${how} ends the hold, or the wait`, async (t) => {
      const { stage, driver } = t;
      const [name, relay] = await Promise.all([stage.lock(), Relay.start(stage.tcp)]);
      const held = await driver.acquire({ name, url: relay.url });
      const waiting = driver.send('acquire', { name, url: relay.url });
      await stage.reaches(name, 1, 1);
      await relay.streaming(2);
      relay.eachStream(act);
      expect(await held.next('stop')).toMatchObject(DISCONNECTED);
      expect(await held.next('ended')).toMatchObject(DISCONNECTED);
      expect(await driver.remainingMs(held.grant)).toBe(0);
      expect(await waiting.next('error')).toMatchObject({ code: 'unavailable' });
      const { hold } = held.grant;
      expect(await driver.refusal('release', { hold })).toMatchObject(DISCONNECTED);
    });
  }

  test.concurrent('a killed sidecar ends the hold', async ({ driver }) => {
    const sidecar = await startSidecar();
    const held = await driver.acquire({ name: 'killed', url: urlOf(sidecar) });
    await sidecar.kill();
    expect(await held.next('ended')).toMatchObject(DISCONNECTED);
  });

  for (const line of ['<html>', 'null', '{"event":"renewed"}']) {
    test.concurrent(`the line ${line} gives no time, and frees nothing`, async (t) => {
      const { stage, driver } = t;
      const [name, relay] = await Promise.all([stage.lock(), Relay.start(stage.tcp)]);
      const held = await driver.acquire({ name, url: relay.url });
      const rival = await stage.rival(name);
      relay.eachStream((stream) => stream.write(`${line}\n`));
      await consistently(async () => {
        const ms = await driver.remainingMs(held.grant);
        expect(ms).toBeGreaterThanOrEqual(0);
        expect(ms).toBeLessThanOrEqual(10_000);
        expect(rival.names).toEqual(['waiting']);
      }, 500);
      driver.send('release', { hold: held.grant.hold });
      await rival.next('granted');
    });
  }

  test.concurrent('unknown fields, events and reasons are taken in stride', async (t) => {
    const { stage, driver } = t;
    const [name, relay] = await Promise.all([stage.lock(), Relay.start(stage.tcp)]);
    speakAsLaterSidecar(relay);
    const data = { note: UNKNOWN.note };
    const rival = await stage.rival(name);
    await stage.tcp.api.patch(`/v1/holds/${(await rival.next('granted')).id}/data`, data);
    const at = { name, url: relay.url };
    expect(await driver.refusal('acquire', { ...at, waitSeconds: 0 })).toMatchObject({
      code: 'busy',
    });
    const held = driver.send('acquire', at);
    await stage.reaches(name, 1, 1);
    rival.close();
    const grant = await held.next('granted');
    expect(grant.data).toEqual(data);
    expect(await driver.call('state', at)).toMatchObject({ holders: ['tcp'], data });
    await stage.revoke(name, grant.token);
    expect(await held.next('stop')).toMatchObject({ code: 'yield', reason: 'later-reason' });
    expect(await driver.trustedUntil(grant)).toBeLessThanOrEqual(relay.windowEnd + 1);
    await driver.call('release', { hold: grant.hold });
  });

  test.concurrent('an unknown error code is passed on', async ({ stage, driver }) => {
    const [name, relay] = await Promise.all([stage.lock(), Relay.start(stage.tcp)]);
    relay.change = (problem) => ({ ...problem, code: 'later-code' });
    const request = { name, url: relay.url, waitSeconds: -1 };
    expect(await driver.refusal('acquire', request)).toMatchObject({ code: 'later-code' });
  });

  test.concurrent('tokens of 19 and 25 digits arrive whole', async ({ stage, driver }) => {
    for (const last of [9_223_372_036_854_775_808n, 10n ** 24n + 6n]) {
      const name = await stage.lock({});
      await stage.raiseToken(name, last);
      const { grant } = await driver.acquire({ name });
      expect(grant.token).toBe(String(last + 1n));
      await driver.call('release', { hold: grant.hold });
    }
  });
}
