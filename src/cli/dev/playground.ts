import { findProgram } from '../../toolchain/programs.js';
import { connect } from '../cluster.ts';
import { UsageError } from '../flags.ts';
import { serveConsole } from '../ui/ui.ts';
import { applyObject, callApi } from './admin.ts';
import type { Child } from './child.ts';
import { Children, explained } from './children.ts';
import type { ControlPlane } from './control-plane.ts';
import { DEMO_LOCKS } from './demo-locks.ts';
import { type SidecarInfo, introduce, narrate } from './narration.ts';
import { LOOPBACK, freePort, isPortFree } from './ports.ts';

const NAMESPACE = 'default';
const IDENTITIES = ['alice', 'bob', 'carol'];

export async function planSidecars(firstPort: number): Promise<SidecarInfo[]> {
  const sidecars: SidecarInfo[] = [];
  for (const [index, identity] of IDENTITIES.entries()) {
    const port = firstPort === 0 ? await freePort() : firstPort + index;
    if (!(await isPortFree(port))) {
      throw new UsageError(
        `port ${port} of ${LOOPBACK} is taken. Stop what uses it, or choose another --first-port.`,
      );
    }
    sidecars.push({ identity, port });
  }
  return sidecars;
}

async function declare({ access }: ControlPlane, name: string, operator: Child): Promise<void> {
  const path = `/apis/leasehold.dev/v1/namespaces/${NAMESPACE}/distributedlocks/${name}`;
  const lock = { apiVersion: 'leasehold.dev/v1', kind: 'DistributedLock', metadata: { name } };
  await applyObject(access, path, { ...lock, spec: DEMO_LOCKS[name] });
  await operator.until(`made ${name} Ready`, async () => {
    const { body } = await callApi(access, 'GET', path);
    const { status } = body as { status?: { conditions?: { type: string; status: string }[] } };
    return status?.conditions?.some((each) => each.type === 'Ready' && each.status === 'True');
  });
}

async function startPod(
  children: Children,
  plane: ControlPlane,
  sidecar: SidecarInfo,
): Promise<void> {
  const { identity: group, port } = sidecar;
  const start = (): Promise<Child> =>
    children.startSidecar(sidecar, plane, [`--namespace=${NAMESPACE}`]);
  const startApp = async (): Promise<Child> =>
    children.start(`the app ${group}`, ['dev-app', `http://${LOOPBACK}:${port}`]);
  await Promise.all([
    children.parts.add({ group, label: 'App', kill: 'Crash', freezes: true, start: startApp }),
    children.parts.add({ group, label: 'Sidecar', kill: 'Kill', start }),
  ]);
}

/** Runs an operator, and three sidecars with their apps, until an essential process ends. */
export async function runPlayground(firstPort: number): Promise<void> {
  const sidecars = await planSidecars(firstPort);
  const children = new Children();
  const kubectl = await findProgram('kubectl').catch(explained);
  const plane = await children.preparePlane();
  await children.run(async () => {
    console.log('Starting etcd and kube-apiserver...');
    await plane.start();

    console.log('Starting the operator, and three apps with their sidecars...');
    const operator = children.startOperator('the operator', plane);
    await Promise.all(Object.keys(DEMO_LOCKS).map((name) => declare(plane, name, operator)));
    await Promise.all(sidecars.map((sidecar) => startPod(children, plane, sidecar)));
    await children.addApiServer('Control plane', plane);

    const flags = { kubeconfig: plane.kubeconfig, listen: { host: LOOPBACK, port: 0 } };
    introduce(sidecars, kubectl, plane.kubeconfig, await serveConsole(flags, children.parts));
    const { client } = await connect({ kubeconfig: plane.kubeconfig });
    narrate(client, NAMESPACE, children.stopping);

    const essential = [plane.etcd.child, operator];
    const ended = await Promise.race(essential.map((child) => child.exited.then(() => child)));
    throw ended.failure('ended');
  });
}
