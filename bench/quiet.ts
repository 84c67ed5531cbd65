import { readFileSync } from 'node:fs';
import { type Child, Namespace, sleep, startSidecar } from '../test/support/index.ts';
import { startClientGo } from './client-go.ts';
import type { Series } from './report.ts';
import { AUDITED, type Rig, stopAll } from './rig.ts';

interface AuditEvent {
  readonly stage: string;
  readonly requestReceivedTimestamp: string;
  readonly objectRef: { readonly namespace: string };
}

interface QuietElection {
  readonly election: string;
  readonly windowMs: number;
  /** Runs before the sidecars start. Gives the processes that it started. */
  readonly prepare?: (ns: Namespace) => Promise<Child[]>;
}

/** Counts the requests for Leases of both elections in the API server's own audit log. */
export async function compareQuietElections(
  { cluster, auditLog, size }: Rig,
  { election, windowMs, prepare }: QuietElection,
): Promise<{ ours: Series; theirs: Series }> {
  const [ours, theirs] = AUDITED;
  for (const name of AUDITED) {
    const { status } = await cluster.request('GET', `/api/v1/namespaces/${name}`);
    if (status === 404) await cluster.call('POST', '/api/v1/namespaces', { metadata: { name } });
  }
  const kubeconfig = cluster.writeKubeconfig(ours);
  const members = size(10, 2);
  const started = (await prepare?.(new Namespace(cluster, ours))) ?? [];
  for (let member = 0; member < members; member++) {
    started.push(await startSidecar({ kubeconfig, args: [`--election=${election}`] }));
    started.push(await startClientGo(kubeconfig, theirs, election));
  }
  await sleep(size(5000, 0));
  const from = Date.now();
  await sleep(windowMs);
  await stopAll(started);

  const lines = readFileSync(auditLog, 'utf8').trim().split('\n');
  const requests = lines
    .map((line) => JSON.parse(line) as AuditEvent)
    .filter(({ stage, requestReceivedTimestamp }) => {
      const ageMs = Date.parse(requestReceivedTimestamp) - from;
      return stage === 'RequestReceived' && ageMs >= 0 && ageMs < windowMs;
    });
  const perMinute = (name: string, namespace: string): Series => {
    const count = requests.filter(({ objectRef }) => objectRef.namespace === namespace).length;
    return { name, unit: 'a minute', samples: [(count * 60_000) / windowMs] };
  };
  return {
    ours: perMinute(`API requests of a quiet election of ${members}`, ours),
    theirs: perMinute("client-go's", theirs),
  };
}

/** Runs for long enough to see watches renewed. */
export async function quiet(rig: Rig): Promise<void> {
  const windowMs = rig.size(240_000, 6000);
  const { ours, theirs } = await compareQuietElections(rig, { election: 'quiet', windowMs });
  rig.report.compare(ours, theirs, { atMost: 1 / 10 });
}
