import {
  type Child,
  type Namespace,
  eventually,
  findProgram,
  startProcess,
} from '../test/support/index.ts';

/** kube-scheduler runs client-go's leader election unmodified, at its default 15 s, 10 s and 2 s. */
export async function startClientGo(
  kubeconfig: string,
  namespace: string,
  election: string,
  args: readonly string[] = [],
): Promise<Child> {
  const child = startProcess(await findProgram('kube-scheduler'), [
    `--kubeconfig=${kubeconfig}`,
    '--secure-port=0',
    `--leader-elect-resource-namespace=${namespace}`,
    `--leader-elect-resource-name=${election}`,
    ...args,
  ]);
  await child.until('campaigned', () =>
    child.lines.some((line) => /attempting to acquire/i.test(line)),
  );
  return child;
}

export async function startClientGoPair(
  ns: Namespace,
  election: string,
  args: readonly string[] = [],
): Promise<{ leader: Child; follower: Child }> {
  const leader = await startClientGo(ns.kubeconfig, ns.name, election, args);
  await eventually(async () => Boolean((await ns.get('leases', election))?.spec.holderIdentity));
  return { leader, follower: await startClientGo(ns.kubeconfig, ns.name, election, args) };
}

/** Resolves to the time at which it says that it leads. Call it before it can. */
export function clientGoLeads(child: Child): Promise<number> {
  return new Promise((resolve) => {
    child.on('line', (line) => {
      if (/successfully acquired lease/i.test(line)) resolve(performance.now());
    });
  });
}
