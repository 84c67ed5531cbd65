import { expect, test } from 'vitest';
import { sleep } from '../../support/index.ts';
import { Relay } from '../relay.ts';
import { urlOf } from '../stage.ts';

const YEAR_MS = 365 * 24 * 3600 * 1000;

export function durableCases() {
  test.concurrent(
    'a durable hold outlasts its app, and its owner frees it from anywhere',
    async (t) => {
      const { stage, driver, startDriver } = t;
      const name = await stage.lock({});
      await stage.raiseToken(name, 10n ** 24n);
      const first = startDriver();
      const held = await first.call('acquireDurable', { name, owner: 'node-1', value: 'kernel' });
      expect(held).toMatchObject({ token: String(10n ** 24n + 1n), data: {} });
      expect(held.ms).toBeGreaterThan(YEAR_MS);
      await first.child.kill();

      const at = { name, url: urlOf(stage.socket) };
      const { token } = held;
      expect(await driver.call('acquireDurable', { ...at, owner: 'node-1' })).toMatchObject({
        token,
      });
      await driver.call('releaseDurable', { ...at, owner: 'node-2' });
      await driver.call('releaseDurable', { ...at, owner: 'node-1', token: String(10n ** 24n) });
      const rival = { ...at, owner: 'node-2' };
      const busy = await driver.refusal('acquireDurable', { ...rival, waitSeconds: 0 });
      expect(busy).toMatchObject({ code: 'busy' });

      const next = driver.send('acquireDurable', { ...rival, waitSeconds: 60 });
      await stage.reaches(name, 1, 1);
      await driver.call('releaseDurable', { ...at, owner: 'node-1', token });
      expect(BigInt((await next.next('done')).token)).toBeGreaterThan(BigInt(token));
      await driver.call('releaseDurable', rival);
      await stage.reaches(name, 0);
    },
  );

  test.concurrent('a durable hold takes a key, a TTL and an object to end with', async (t) => {
    const { stage, driver } = t;
    const name = await stage.lock({ keys: {} });
    const mine = { name, key: 'a b', owner: 'pipeline' };
    const boundTo = { kind: 'Job', name: 'deploy' };
    const { ms } = await driver.call('acquireDurable', { ...mine, ttlSeconds: 300, boundTo });
    expect(ms).toBeGreaterThan(0);
    expect(ms).toBeLessThanOrEqual(200_000);
    expect((await stage.state(`${name}?key=a%20b`)).holders).toMatchObject([
      { durable: true, owner: 'pipeline', boundTo },
    ]);
    await driver.call('releaseDurable', mine);
    await stage.reaches(`${name}?key=a%20b`, 0);
  });

  test.concurrent('a durable hold that is read late gives no more time', async (t) => {
    const { stage, driver } = t;
    const [name, relay] = await Promise.all([stage.lock(), Relay.start(stage.tcp)]);
    let validForMs = 0;
    relay.change = async (answer) => {
      ({ validForMs } = answer);
      await sleep(1000);
      return answer;
    };
    const request = { name, url: relay.url, owner: 'late', ttlSeconds: 300 };
    const { ms } = await driver.call('acquireDurable', request);
    expect(ms).toBeGreaterThan(0);
    expect(ms).toBeLessThan(validForMs - 990);
  });

  test.concurrent('a minimum hold keeps the lock taken after its release', async (t) => {
    const { stage, driver } = t;
    const name = await stage.lock();
    const { grant } = await driver.acquire({ name, minHoldSeconds: 600 });
    await driver.call('release', { hold: grant.hold });
    expect(await driver.refusal('acquire', { name, waitSeconds: 0 })).toMatchObject({
      code: 'busy',
    });
  });
}
