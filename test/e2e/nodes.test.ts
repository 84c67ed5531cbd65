// Faults of nodes and of the network, as the clients of a leader's Service see them. Throughout,
// NetworkPolicies isolate the replicas and the operator. Each scenario ends with the cluster whole.
import { loadavg } from 'node:os';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually, sleep } from '../support/index.ts';
import * as platform from './platform.ts';
import { APPS, PATIENCE, SYSTEM, WorkLog, apply, get, kubectl, podsOf } from './platform.ts';
import { describeGap, expectLeaders, startClients, steadyAnswers } from './service-clients.ts';

const { machines, rolledOut, signalContainer } = platform;

const LEASE_MS = 5000;
/** Far beyond the tests' patience, so that no scenario passes by waiting the long lease out. */
const TOLERANCE_SECONDS = 600;
const APP_PORT = 8080;
const PEER_PORT = 9404;

let apiServer: { address: string; port: number };

const nameOf = (object) => object.metadata.name as string;
const report = (text: string) => console.log(`${text}. Load: ${loadavg()[0]!.toFixed(1)}`);

/** Applies an example with three replicas, on different nodes, and a short lease with a tolerance. */
async function deploy(example: string) {
  const items = platform.example(example);
  Object.assign(items.find(({ kind }) => kind === 'DistributedLock').spec, {
    leaseDurationSeconds: LEASE_MS / 1000,
    outageToleranceSeconds: TOLERANCE_SECONDS,
  });
  const { spec } = items.at(-1);
  const apart = { labelSelector: spec.selector, topologyKey: 'kubernetes.io/hostname' };
  spec.replicas = 3;
  spec.template.spec.affinity = {
    podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] },
  };
  await apply({ apiVersion: 'v1', kind: 'List', items });
}

async function recordOf(lock: string) {
  return JSON.parse((await get('lease', lock)).metadata.annotations['leasehold.dev/state']);
}

/** Waits until each holder has the two other replicas as its witnesses. Gives the holders. */
function witnessed(lock: string, count = 1): Promise<any[]> {
  return eventually(async () => {
    const { holders, waiters = [] } = await recordOf(lock);
    expect(holders.map((holder) => holder.witnessed.witnesses.length)).toEqual(
      Array(count).fill(2),
    );
    expect(waiters).toHaveLength(3 - count);
    return holders;
  }, PATIENCE);
}

async function operatorsNode(): Promise<string> {
  const inSystem = `--namespace=${SYSTEM}`;
  await kubectl('rollout', 'status', inSystem, 'deployment/leasehold-operator', '--timeout=4m');
  return eventually(async () => {
    const { holderIdentity } = (await get('lease', inSystem, 'leasehold-operator')).spec;
    return (await get('pod', inSystem, holderIdentity)).spec.nodeName;
  }, PATIENCE);
}

/** Puts the lead on the node of the leading operator, or on another, and waits until all is calm. */
async function leader({ besideOperator = false } = {}) {
  const operator = await operatorsNode();
  const fits = (node: string) => (node === operator) === besideOperator;
  const [holder] = await witnessed('web');
  let former: string | undefined;
  if (!fits(holder.peer.node)) {
    former = holder.identity;
    const successor = nameOf((await podsOf('web')).find(({ spec }) => fits(spec.nodeName)));
    const asks = [`leasehold.dev/successor=${successor}`, `leasehold.dev/revoke=${holder.token}`];
    await kubectl('annotate', 'lease', 'web', '--overwrite', ...asks);
  }
  const { pod } = await steadyAnswers({ former });
  const [{ identity, token, peer }] = await witnessed('web');
  expect([identity, fits(peer.node)]).toEqual([pod, true]);
  return { pod, token, node: peer.node as string, sinceMs: Date.now() - 1000 };
}

/**
 * Drops a node's traffic with the API server while `work` runs: all of it, or only one pod's. With
 * only one direction dropped, an open watch would still bring its next event.
 */
async function cutOff<T>(node: string, source: string, work: () => Promise<T>) {
  const rules = [
    ['POSTROUTING', '-s', source, '-d', apiServer.address],
    ['PREROUTING', '-s', apiServer.address, '-d', source],
  ];
  const change = async (how: string) => {
    for (const rule of rules) {
      await machines.exec(node, ['iptables', '-t', 'mangle', how, ...rule, '--jump', 'DROP']);
    }
  };
  await change('--insert');
  return work().finally(() => change('--delete'));
}

async function grantedAfter(faultMs: number) {
  const [{ acquireTime }] = (await recordOf('web')).holders;
  return `next grant after ${Date.parse(acquireTime) - faultMs} ms`;
}

beforeAll(async () => {
  const { endpoints, ports } = await get('endpointslice', 'kubernetes', '--namespace=default');
  apiServer = { address: endpoints[0].addresses[0], port: ports[0].port };
  await apply({
    apiVersion: 'networking.k8s.io/v1',
    kind: 'NetworkPolicy',
    metadata: { name: 'isolate' },
    spec: {
      podSelector: { matchLabels: { 'leasehold.dev/inject': 'true' } },
      ingress: [{ ports: [{ port: APP_PORT }] }],
      egress: [{ ports: [{ port: apiServer.port }] }],
    },
  });
  await platform.installOrUpgrade(
    'networkPolicy.enabled=true',
    `networkPolicy.apiServerPorts={${apiServer.port}}`,
    `networkPolicy.peers.ingressNamespaces={${APPS}}`,
    `networkPolicy.peers.egressNamespaces={${APPS}}`,
  );
  await deploy('leader-service');
  await startClients('web-leader');
  await rolledOut('web');
});

afterAll(() => platform.installOrUpgrade());

test("the chart's NetworkPolicy lets witnesses through, and shuts a stranger out", async () => {
  const [{ identity }] = await witnessed('web');
  const [replicas, strangers] = [await podsOf('web'), await podsOf('client')];
  const { podIP } = replicas.find((pod) => nameOf(pod) === identity).status;
  const script = `for (const port of [${APP_PORT}, ${PEER_PORT}]) {
    const socket = net.connect({ host: '${podIP}', port, timeout: 3000 });
    socket.on('timeout', () => socket.destroy()).on('connect', () => console.log(port) ?? socket.destroy());
  }`;
  const openPorts = async (pod) => {
    const ports = await kubectl('exec', nameOf(pod), '--container=app', '--', 'node', '-e', script);
    return ports.split('\n').filter(Boolean).map(Number);
  };
  const [ofStrangers, ofWitnesses] = await Promise.all([
    Promise.all(strangers.map(openPorts)),
    Promise.all(replicas.filter((pod) => nameOf(pod) !== identity).map(openPorts)),
  ]);
  expect(ofStrangers).toEqual([[APP_PORT], [APP_PORT], [APP_PORT]]);
  expect(ofWitnesses).toEqual([[PEER_PORT], [PEER_PORT]]);
});

test('while the control plane is down, the leader goes on answering', async () => {
  const { pod, token, sinceMs } = await leader();
  const faultMs = Date.now();
  await platform.withoutApiServer(async () => {
    await expect(kubectl('get', 'lease', 'web', '--request-timeout=1s')).rejects.toThrow();
    await sleep(3 * LEASE_MS);
  });
  const backMs = Date.now();
  const { clients } = await steadyAnswers({ sinceMs });
  report(`Control plane down for ${backMs - faultMs} ms: ${describeGap(clients)}`);
  expectLeaders(clients, [pod]);
  for (const requests of clients) {
    const late = requests.filter(
      ({ sentMs, endMs }) => sentMs > faultMs + 2 * LEASE_MS && endMs < backMs,
    );
    expect(late).toContainEqual(expect.objectContaining({ status: 200 }));
  }
  expect(clients.flat().filter(({ status }) => status === 503)).toEqual([]);
  expect((await recordOf('web')).holders).toMatchObject([{ token }]);
});

test('a leader whose node is cut off from the control plane is replaced', async () => {
  const { pod, node, sinceMs } = await leader({ besideOperator: true });
  const faultMs = Date.now();
  const next = await cutOff(node, '0.0.0.0/0', () =>
    steadyAnswers({ sinceMs, former: pod, exceptNode: node }),
  );
  report(`Node cut off: ${await grantedAfter(faultMs)}, ${describeGap(next.clients)}`);
  const { clients } = await steadyAnswers({ sinceMs });
  expectLeaders(clients, [pod, next.pod]);

  // That node's kube-proxy heard of no change, so its client saw the old leader lead on, and stop.
  const answers = clients.flat().filter((request) => request.node === node && request.pod === pod);
  expect(answers.findLast(({ status }) => status === 200)!.sentMs).toBeGreaterThan(
    faultMs + LEASE_MS,
  );
  expect(answers.at(-1)).toMatchObject({ status: 503 });
  const { items } = await get('events', '--field-selector=reason=LeaderNotReady');
  expect(items).toMatchObject([{ message: expect.stringContaining(pod) }]);
});

// The operator moves the label that the Service selects, so its own failover adds to the gap.
test.for([
  { where: 'alone', besideOperator: false },
  { where: 'with the leading operator', besideOperator: true },
])('a leader whose node dies is replaced: $where', async ({ where, besideOperator }) => {
  const { pod, node, sinceMs } = await leader({ besideOperator });
  const faultMs = Date.now();
  await machines.kill(node);
  const next = await steadyAnswers({ sinceMs, former: pod, exceptNode: node });
  report(`Node dead, ${where}: ${await grantedAfter(faultMs)}, ${describeGap(next.clients)}`);
  expectLeaders(next.clients, [pod, next.pod]);

  await machines.start(node);
  expect((await steadyAnswers({})).pod).toBe(next.pod);
});

test("a drain of the leader's node, and of the leading operator, hands the lead over", async () => {
  const { pod, node, sinceMs } = await leader({ besideOperator: true });
  const faultMs = Date.now();
  const flags = ['--ignore-daemonsets', '--delete-emptydir-data', '--force', '--timeout=4m'];
  await kubectl('drain', node, ...flags).finally(() => kubectl('uncordon', node));
  const next = await steadyAnswers({ sinceMs, former: pod });
  report(`Node drained: ${await grantedAfter(faultMs)}, ${describeGap(next.clients)}`);
  expectLeaders(next.clients, [pod, next.pod]);
});

describe('work that would stop in silence', () => {
  beforeAll(async () => {
    await kubectl('delete', 'daemonset/client', 'deployment/web');
    await deploy('worker');
    await deploy('sharded-workers');
    // Six pods that start at once can stall a small machine for longer than a hold with no witnesses.
    await rolledOut('worker');
    await rolledOut('orders');
    await witnessed('orders', 3);
  });

  test.concurrent('a frozen guard is replaced, and queues again once it is back', async () => {
    await witnessed('worker');
    const log = new WorkLog('worker');
    const frozen = await log.nextWork();
    await signalContainer(frozen.pod, 'app', 'SIGSTOP', '--all');
    const next = await log.successorOf(frozen);
    const last = log.work.findLast(({ token }) => token === frozen.token)!;
    report(`Frozen guard: gap in work ${next.atMs - last.atMs} ms`);
    expect(next.pod).not.toBe(frozen.pod);
    expect(log.overlaps).toEqual([]);

    await signalContainer(frozen.pod, 'app', 'SIGCONT', '--all');
    expect(await platform.exitCodeOf(frozen.pod, 'app')).toBe(76);
    expect(await witnessed('worker')).toMatchObject([{ identity: next.pod }]);
  });

  test.concurrent(
    "a dead member's shards are worked, though another has lost the API server",
    async () => {
      const [deaf, dead, healthy] = await rolledOut('orders');
      const log = new WorkLog('orders').follow();
      /** Waits until, from now on, these pods have worked on this many shards each. */
      const sharesAre = (shares: Record<string, number>) => {
        const sinceMs = Date.now();
        return eventually(() => {
          const recent = log.work.filter(({ atMs }) => atMs > sinceMs);
          const owners = [...new Map(recent.map(({ shard, pod }) => [shard, pod])).values()];
          for (const [name, share] of Object.entries(shares)) {
            expect(owners.filter((pod) => pod === name)).toHaveLength(share);
          }
        }, PATIENCE);
      };
      await sharesAre({ [nameOf(deaf)]: 4, [nameOf(dead)]: 4, [nameOf(healthy)]: 4 });

      await cutOff(deaf.spec.nodeName, deaf.status.podIP, async () => {
        const faultMs = Date.now();
        await signalContainer(nameOf(dead), 'leasehold', 'SIGSTOP');
        await sharesAre({ [nameOf(healthy)]: 12 });
        report(`Member without the API server: all shards worked after ${Date.now() - faultMs} ms`);
      });
      await signalContainer(nameOf(dead), 'leasehold', 'SIGCONT');
      await witnessed('orders', 3);
      expect(log.overlaps).toEqual([]);
    },
  );
});
