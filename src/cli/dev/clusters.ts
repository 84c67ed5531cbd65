// `leasehold dev --clusters 3`: three control planes, each with an operator and a sidecar.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { found } from '../../clusters/founding.ts';
import { ClusterLocks } from '../../clusters/locks.ts';
import { Engine } from '../../engine/engine.ts';
import { LEASES, pathOf } from '../../kube/resources.ts';
import { DISTRIBUTED_LOCKS, LOCK_TYPE } from '../../operator/resource.ts';
import { GLOBAL_SUFFIX } from '../../protocol/names.ts';
import type { LockInfo } from '../../protocol/wire.ts';
import { MemoryStore } from '../../stores/memory.ts';
import { ClustersFile } from '../clusters/file.ts';
import { kubeconfigOf } from '../clusters/objects.ts';
import { holderName } from '../holder-names.ts';
import { systemClock, systemRandom } from '../system.ts';
import { serveConsole } from '../ui/ui.ts';
import { applyObject, callApi } from './admin.ts';
import type { Child } from './child.ts';
import { Children } from './children.ts';
import type { ControlPlane } from './control-plane.ts';
import { ELECTION, LOCK } from './demo-locks.ts';
import { type SidecarInfo, say, shellWord } from './narration.ts';
import { planSidecars } from './playground.ts';
import { LOOPBACK } from './ports.ts';

const NAMESPACE = 'default';
const CLUSTERS = ['east', 'west', 'tiebreak'];

/** Short enough that nobody has to wait long for a failover. */
const LEASE_SECONDS = 6;

export interface DevCluster {
  readonly name: string;
  readonly plane: ControlPlane;
  readonly sidecar: SidecarInfo;
}

function introduce(
  clusters: readonly DevCluster[],
  executable: string,
  file: string,
  consoleUrl: string,
): void {
  const [first, second] = clusters.map(({ sidecar }) => `${LOOPBACK}:${sidecar.port}`);
  const rows = clusters.map(
    ({ name, plane, sidecar }) =>
      `  ${name.padEnd(8)}  API server: process ${plane.apiServer.child.pid}, sidecar: ${sidecar.identity} on ${LOOPBACK}:${sidecar.port}`,
  );
  const pid = clusters[0]?.plane.apiServer.child.pid;
  console.log(`
Leasehold is running in three clusters:

${rows.join('\n')}

Watch them, and break them, at

  ${consoleUrl}

Paste these into another terminal:

  # Take the lock in one cluster. A sidecar in another is then refused.
  curl ${first}/v1/locks/${LOCK}${GLOBAL_SUFFIX}/acquire -d '{"ttlSeconds": 30}'
  curl ${second}/v1/locks/${LOCK}${GLOBAL_SUFFIX}/acquire -d '{"ttlSeconds": 30, "waitSeconds": 0}'

  # Stop an API server. The leader stays, unless you stop a second one.
  kill -STOP ${pid}
  ${shellWord(process.execPath)} ${shellWord(executable)} status ${ELECTION}${GLOBAL_SUFFIX} --clusters ${shellWord(file)}
  kill -CONT ${pid}

Ctrl-C stops everything.
`);
}

function standingOf({ holders, clusters = [] }: LockInfo, stale: boolean): string {
  const missing = clusters.filter(({ counts }) => !counts).map(({ name }) => name);
  const without = missing.length > 0 ? `, without ${missing.join(' and ')}` : '';
  if (stale || 2 * missing.length > clusters.length) return `has no majority${without}`;
  const names = holders.map((holder) => `${holderName(holder)} (token ${holder.token})`);
  return (names.length > 0 ? `is held by ${names.join(', ')}` : 'is free') + without;
}

/** Prints a line for each change of holder, and for each cluster that goes or comes back. */
async function narrate(path: string): Promise<void> {
  const file = await ClustersFile.read({ path, own: undefined, namespace: NAMESPACE });
  const engine = new Engine({
    store: new MemoryStore(),
    clock: systemClock,
    random: systemRandom,
    identity: 'narrator',
    globalLocks: (context) => new ClusterLocks(context, file),
  });
  for (const name of [ELECTION, LOCK].map((lock) => lock + GLOBAL_SUFFIX)) {
    let last = 'is free';
    await engine.observe({ name }, (info, stale) => {
      const standing = standingOf(info, stale);
      if (standing !== last) say(`${name} ${standing}`);
      last = standing;
    });
  }
}

async function declare(children: Children, { name: cluster, plane }: DevCluster): Promise<void> {
  const { access } = plane;
  const operator = children.startOperator(`the operator of ${cluster}`, plane);
  const spec = { clusters: CLUSTERS, leaseDurationSeconds: LEASE_SECONDS };
  for (const name of [LOCK, ELECTION]) {
    const path = pathOf({ resource: DISTRIBUTED_LOCKS, namespace: NAMESPACE, name });
    await applyObject(access, path, { ...LOCK_TYPE, metadata: { name }, spec });
    const lease = pathOf({ resource: LEASES, namespace: NAMESPACE, name });
    await operator.until(
      `made ${name} Ready`,
      async () => (await callApi(access, 'GET', lease)).status === 200,
    );
  }
}

async function addParts(children: Children, cluster: DevCluster, file: string): Promise<void> {
  const { name: group, plane, sidecar } = cluster;
  const args = [
    `--clusters=${file}`,
    `--cluster-name=${group}`,
    `--election=${ELECTION}${GLOBAL_SUFFIX}`,
  ];
  const start = (): Promise<Child> => children.startSidecar(sidecar, plane, args);
  await Promise.all([
    children.parts.add({ group, label: 'Sidecar', kill: 'Kill', start }),
    children.addApiServer(group, plane),
  ]);
}

/** Resolves once everything runs. Any part may end after that, since stopping one is the point. */
async function startAll(children: Children, clusters: readonly DevCluster[]): Promise<void> {
  console.log('Starting three control planes...');
  await Promise.all(clusters.map(({ plane }) => plane.start()));
  console.log('Starting an operator and a sidecar in each...');
  await Promise.all(clusters.map((cluster) => declare(children, cluster)));

  const path = join(clusters[0]?.plane.directory ?? '', 'clusters.kubeconfig');
  const accesses = clusters.map(({ name, plane: { access } }) => ({
    ...access,
    name,
    namespace: NAMESPACE,
    server: new URL(access.server),
  }));
  await writeFile(path, JSON.stringify(kubeconfigOf(accesses)), { mode: 0o600 });
  const sites = (await ClustersFile.read({ path, own: undefined, namespace: NAMESPACE })).sites();
  for (const lock of [LOCK, ELECTION]) await found(sites, lock);
  await Promise.all(clusters.map((cluster) => addParts(children, cluster, path)));
  const listen = { host: LOOPBACK, port: 0 };
  const flags = { kubeconfig: clusters[0]?.plane.kubeconfig, clusters: path, listen };
  introduce(clusters, children.executable, path, await serveConsole(flags, children.parts));
  await narrate(path);
}

export async function runClusters(firstPort: number): Promise<void> {
  const children = new Children();
  const clusters: DevCluster[] = [];
  for (const [index, sidecar] of (await planSidecars(firstPort)).entries()) {
    clusters.push({ name: CLUSTERS[index] ?? '', sidecar, plane: await children.preparePlane() });
  }
  await children.run(() => startAll(children, clusters));
}
