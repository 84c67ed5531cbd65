import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onCleanUp, temporaryDirectory } from '../../support/index.ts';
import { startProxyTrap } from '../proxy-trap.ts';
import { urlOf } from '../stage.ts';

export function addressCases() {
  test.concurrent('LEASEHOLD_URL names the sidecar, and no proxy is used', async (t) => {
    const { stage, startDriver } = t;
    const trap = await startProxyTrap();
    const driver = startDriver({ ...trap.env, LEASEHOLD_URL: urlOf(stage.socket) });
    const addresses = [
      [undefined, 'socket'],
      [`${urlOf(stage.tcp)}/`, 'tcp'],
      [urlOf(stage.socket).replace('unix:', 'unix://'), 'socket'],
    ];
    for (const [url, identity] of addresses) {
      const at = { name: await stage.lock(), url };
      const { grant } = await driver.acquire(at);
      expect((await driver.call('state', at)).holders).toEqual([identity]);
      await driver.call('release', { hold: grant.hold });
    }
    expect(trap.connections).toBe(0);
    await driver.child.kill();
  });

  test.concurrent('an address without a sidecar is unavailable, never busy', async ({ driver }) => {
    const stranger = createServer((request, response) => {
      response.writeHead(request.url!.includes('refused') ? 409 : 200).end('<html>\n');
    });
    await once(stranger.listen(0, '127.0.0.1'), 'listening');
    onCleanUp(() => stranger.close().closeAllConnections());
    const missing = `unix:${join(temporaryDirectory(), 'missing.sock')}`;
    for (const url of [missing, `http://127.0.0.1:${(stranger.address() as AddressInfo).port}`]) {
      for (const op of ['tryAcquire', 'state']) {
        for (const name of ['refused', 'accepted']) {
          const error = await driver.refusal(op, { name, url });
          expect(error, `${op} ${name} at ${url}`).toMatchObject({ code: 'unavailable' });
        }
      }
    }
  });

  test.concurrent('a bad address is refused', async ({ stage, driver }) => {
    const { address } = stage.tcp.api;
    for (const url of [`https://${address}`, `http://${address}/path`, 'http://127.0.0.1:port']) {
      const error = await driver.refusal('state', { name: 'any', url });
      expect(error, url).toMatchObject({ code: 'invalid', field: 'url' });
    }
  });
}
