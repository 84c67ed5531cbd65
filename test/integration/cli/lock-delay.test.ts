// Whatever runs a command under a lock releases it only if the command ended by itself.
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import {
  ROOT,
  type Sidecar,
  eventually,
  freshNamespace,
  startLeasehold,
  startProcess,
  startSidecar,
} from '../../support/index.ts';
import { revoke, said } from './fixtures.ts';

vi.setConfig({ maxConcurrency: 4 });

const WRAPPERS = {
  run: (env, lock, work) =>
    startLeasehold(['run', lock, '--leftover-timeout=1s', '--', ...work], { env }),
  'with-lock.sh': (env, lock, work) =>
    startProcess(join(ROOT, 'examples', 'bash', 'with-lock.sh'), [lock, ...work], { env }),
};

const LOCKS = {
  run: 'run',
  'with-lock.sh': 'bash',
};

/** Starts `script` under each wrapper, each on a lock with a delay, in a namespace of their own. */
async function startAll(script: string) {
  const ns = await freshNamespace();
  const sidecar = await startSidecar({ in: ns });
  const env = { KUBECONFIG: ns.kubeconfig, LEASEHOLD_URL: sidecar.api.url };
  const annotations = { 'leasehold.dev/policy': '{"lockDelaySeconds": 300}' };
  const children = {};
  for (const [wrapper, lock] of Object.entries(LOCKS)) {
    await ns.create('leases', { metadata: { name: lock, annotations } });
    children[wrapper] = WRAPPERS[wrapper](env, lock, ['sh', '-c', script]);
  }
  return { ns, sidecar, children };
}

async function holderKinds({ api }: Sidecar, lock: string) {
  return (await api.get(`/v1/locks/${lock}`)).body.holders.map(({ kind }) => kind);
}

describe.concurrent.for([
  ['is killed by a signal', `exec python3 -c 'import os; os.kill(os.getpid(), 9)'`, 137, true],
  ['is a shell whose child is killed', `sleep 100 & kill -KILL $!; wait $!`, 137, true],
  ['leaves a process that must be killed', 'sleep 100 & exit 0', 0, true],
  ['fails by itself', 'exit 255', 255, false],
] as const)('a command that %s', ([, script, code, delayed]) => {
  let all: Awaited<ReturnType<typeof startAll>>;

  beforeAll(async () => {
    all = await startAll(script);
  });

  const outcome = delayed ? 'the delay applies' : 'the lock is free at once';
  test.for(Object.entries(LOCKS))(`under %s, ${outcome}`, async ([wrapper, lock]) => {
    expect(await all.children[wrapper].exited).toMatchObject({ code });
    if (!delayed) return expect(await holderKinds(all.sidecar, lock)).toEqual([]);
    await eventually(async () =>
      expect(await holderKinds(all.sidecar, lock)).toEqual(['lock-delay']),
    );
  });
});

test.concurrent('a command that finishes up on a yield frees the lock at once', async () => {
  const script = 'trap "exit 9" TERM; echo "$LEASEHOLD_TOKEN"; while :; do sleep 0.2; done';
  const { ns, sidecar, children } = await startAll(script);
  for (const [wrapper, lock] of Object.entries(LOCKS)) {
    await revoke(ns, lock, await said(children[wrapper], /^\d+$/));
    expect(await children[wrapper].exited, wrapper).toMatchObject({ code: 9 });
    expect(await holderKinds(sidecar, lock), wrapper).toEqual([]);
  }
});
