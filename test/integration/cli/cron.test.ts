// `run --wait 0`, as cron starts it: no process stays around to watch a dead holder.
import { beforeAll, describe, expect, test } from 'vitest';
import {
  type Namespace,
  eventually,
  freshNamespace,
  runLeasehold,
  startLeasehold,
} from '../../support/index.ts';
import { startRedis } from '../../support/store-servers.ts';
import { said } from './fixtures.ts';

let ns: Namespace;

beforeAll(async () => {
  ns = await freshNamespace();
});

const cli = (...args: string[]) => runLeasehold(args, { env: { KUBECONFIG: ns.kubeconfig } });
const tryOnce = (...lock: string[]) => cli('run', ...lock, '--wait=0', '--', 'echo', 'ran');

async function startHolder(...args: string[]) {
  const command = ['--identity=first', '--', 'sh', '-c', 'echo up; exec sleep 300'];
  const holder = startLeasehold(['run', ...args, ...command], {
    env: { KUBECONFIG: ns.kubeconfig },
  });
  await said(holder, /^up/);
  return holder;
}

/** Makes the last renewal look an hour old, as a holder's slow wall clock would. */
function backdate(name: string) {
  const renewTime = new Date(Date.now() - 3_600_000).toISOString().replace('Z', '000Z');
  return ns.patch('leases', name, { spec: { renewTime } });
}

describe.concurrent('with no operator', () => {
  async function expectToRunAfterDeath(...lock: string[]) {
    await (await startHolder(...lock, '--lease-duration=9s')).kill();
    await eventually(async () => (await cli('status', ...lock)).stdout.includes('overdue'), {
      intervalMs: 3000,
    });
    expect(await tryOnce(...lock)).toEqual({ code: 0, stdout: 'ran\n', stderr: '' });
  }

  test('a try runs its command after the holder has died', async () => {
    await expectToRunAfterDeath('dead');
  });

  test('the same for a key on Redis', async () => {
    const redis = await startRedis();
    const policy = JSON.stringify({ keys: { store: 'r' }, leaseDurationSeconds: 9 });
    const annotations = { 'leasehold.dev/policy': policy };
    await ns.create('leases', { metadata: { name: 'carts', annotations } });
    await expectToRunAfterDeath('carts', '--key=k', `--store=r=${redis.url}`);
  });

  test('a live holder that only looks overdue keeps its lock', async () => {
    const holder = await startHolder('skewed', '--lease-duration=45s');
    await backdate('skewed');
    expect(await tryOnce('skewed')).toMatchObject({ code: 75, stdout: '' });
    expect([holder.running, holder.lines]).toEqual([true, ['up']]);
  });

  test('a lease of over a minute is refused, with advice on how to clear it', async () => {
    await (await startHolder('long', '--lease-duration=10m')).kill();
    await backdate('long');
    const { code, stdout, stderr } = await tryOnce('long');
    expect([code, stdout]).toEqual([75, '']);
    expect(stderr).toMatch(/held by first\n.*may be dead.*leasehold run --wait 610s/);
  });
});

// It runs alone, since a try must fit between two renewals, which are 20 s apart.
test(
  'a live holder is refused at once, without a wait for its next renewal',
  { timeout: 240_000 },
  async () => {
    await startHolder('alive', '--lease-duration=60s');
    const renewTime = async () => (await ns.get('leases', 'alive')).spec.renewTime;
    // On a slow machine a renewal may fall within a try by chance, but not within each.
    await eventually(
      async () => {
        const before = await renewTime();
        const stderr = 'leasehold: alive is busy, held by first\n';
        expect(await tryOnce('alive')).toEqual({ code: 75, stdout: '', stderr });
        return (await renewTime()) === before;
      },
      { timeoutMs: 150_000 },
    );
  },
);
