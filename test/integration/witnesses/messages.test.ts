import { once } from 'node:events';
import { connect } from 'node:net';
import { beforeAll, describe, expect, test } from 'vitest';
import type { Signed } from '../../../src/engine/peers.ts';
import { SigningKey } from '../../../src/peers/signatures.ts';
import { PEER_PATH, SIGNATURE_HEADER } from '../../../src/peers/wire.ts';
import { MAX_CONNECTIONS } from '../../../src/telemetry/connections.ts';
import {
  type Namespace,
  type ServerOptions,
  type Sidecar,
  eventually,
  freshNamespace,
  onCleanUp,
  runLeasehold,
  startOperator,
  startSidecar,
} from '../../support/index.ts';
import { STATE, expectExclusion, holding, waiting } from '../faults/apps.ts';
import { LEASE_MS, TOLERANT, expectUnbrokenFor, post, startPair, witnessedBy } from './fixtures.ts';

let ns: Namespace;

beforeAll(async () => {
  ns = await freshNamespace();
  await startOperator({ in: ns });
});

const stranger = new SigningKey();

function forge({ text }: Signed, changes: object): Signed {
  const changed = JSON.stringify({ ...JSON.parse(text), ...changes });
  return { text: changed, signature: stranger.sign(changed) };
}

/** Sends `text` to the metrics port, and then nothing more. */
async function begin({ metrics }: Sidecar, text: string) {
  const socket = connect(Number(new URL(metrics.url).port), '127.0.0.1');
  let received = '';
  socket.on('error', () => {}).on('data', (chunk) => (received += String(chunk)));
  const closed = new Promise<string>((resolve) => socket.on('close', () => resolve(received)));
  onCleanUp(() => socket.destroy());
  await once(socket, 'connect');
  socket.write(text);
  return { socket, closed };
}

const head = (header: string) =>
  `POST ${PEER_PATH} HTTP/1.1\r\nhost: a\r\n${SIGNATURE_HEADER}: a\r\n${header}\r\n\r\n`;

describe.concurrent('a peer message', () => {
  test("that is a forged or replayed request doesn't keep a dead holder's place", async () => {
    const { leader, witness, holder, waiter } = await startPair(ns, 'requests');
    await leader.kill();
    const { request } = witness.relay.exchanges.at(-1)!;
    const calls = witness.proxy.calls;
    const answered: Signed[] = [];
    let counter = 1e6;
    await eventually(async () => {
      const forged = [forge(request, { counter: ++counter }), forge(request, { lock: 'unknown' })];
      for (const message of [request, ...forged, { text: '{', signature: '' }]) {
        const { status } = await post(witness.metrics.address, message);
        if (status !== 204) answered.push(message);
      }
      return waiter.names.includes('granted');
    });
    expect(answered).toEqual([]);
    expect(calls.filter(({ path }) => path.includes('unknown'))).toEqual([]);
    expectExclusion(holder, waiter);
  });

  test.each(['forged', 'replayed'])("that is a %s promise doesn't extend a hold", async (kind) => {
    const { leader, witness, holder, waiter } = await startPair(ns, kind);
    const { reply } = witness.relay.exchanges.at(-1)!;
    leader.proxy.partition();
    witness.relay.answer = (request) =>
      kind === 'forged' ? forge(request, { kind: 'promise' }) : reply;
    await post(leader.metrics.address, forge(reply, { kind: 'resignation' }));
    expect(await holder.next('lost')).toMatchObject({ reason: 'expired' });
    await waiter.next('granted');
    expectExclusion(holder, waiter);
  });

  test('that is oversized, slow or one of a flood leaves a hold, and the probes, alone', async () => {
    await ns.declareLock('flood', TOLERANT);
    const [leader, witness] = [await startSidecar({ in: ns }), await startSidecar({ in: ns })];
    const holder = await holding(leader, 'flood');
    await waiting(witness, 'flood');
    await witnessedBy(leader, 'flood', [witness]);

    for (const header of ['content-length: 1000000000', 'transfer-encoding: chunked']) {
      expect(await (await begin(witness, head(header))).closed).toMatch(/^HTTP\/1.1 400/);
    }
    expect(await (await begin(witness, `${head('content-length: 100')}{`)).closed).toBe('');

    const flood: Awaited<ReturnType<typeof begin>>[] = [];
    while (flood.length < MAX_CONNECTIONS + 100) flood.push(await begin(witness, 'POST /'));
    await eventually(() => flood.filter(({ socket }) => socket.closed).length >= 100, {
      // Sooner than the server's own time limit would close them.
      timeoutMs: 8000,
    });
    expect((await witness.metrics.get('/healthz')).status).toBe(200);
    await expectUnbrokenFor(LEASE_MS, holder);
    await witnessedBy(leader, 'flood', [witness]);
  });
});

describe.concurrent("a sidecar's entry", () => {
  const entryOf = async (lock: string, options: ServerOptions) => {
    await ns.declareLock(lock, TOLERANT);
    const sidecar = await startSidecar({ in: ns, ...options });
    await holding(sidecar, lock);
    const { holders } = JSON.parse((await ns.get('leases', lock)).metadata.annotations[STATE]);
    return { peer: holders[0].peer, port: sidecar.metrics.address.split(':').at(-1) };
  };
  const everywhere = ['--metrics-listen=:0'];

  test('has the address of the metrics port, whatever POD_IP says', async () => {
    const env = { POD_IP: '127.0.0.9', LEASEHOLD_NODE_NAME: 'node-1' };
    const { peer, port } = await entryOf('own', { env });
    expect(peer).toMatchObject({ address: `127.0.0.1:${port}`, node: 'node-1', bound: true });
  });

  test('has POD_IP when the metrics port listens on every address', async () => {
    const { peer, port } = await entryOf('pod', { args: everywhere, env: { POD_IP: '127.0.0.9' } });
    expect(peer.address).toBe(`127.0.0.9:${port}`);
  });

  test('has no address when none is known', async () => {
    expect((await entryOf('none', { args: everywhere })).peer).toBeUndefined();
  });

  test("can't be given a name in place of an address", async () => {
    const { code, stderr } = await runLeasehold(['sidecar', '--peer-address=localhost:9404']);
    expect([code, stderr]).toEqual([expect.toSatisfy(Boolean), expect.stringMatching(/IP:PORT/)]);
  });
});
