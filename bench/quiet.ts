import { readFileSync } from 'node:fs';
import { type Child, sleep, startSidecar } from '../test/support/index.ts';
import { startClientGo } from './client-go.ts';
import type { Series } from './report.ts';
import { AUDITED, type Rig, stopAll } from './rig.ts';

interface AuditEvent {
  readonly stage: string;
  readonly requestReceivedTimestamp: string;
  readonly objectRef: { readonly namespace: string };
}

/** Counts both elections in the API server's own audit log, for long enough to see watches renewed. */
export async function quiet({ cluster, auditLog, report, size }: Rig): Promise<void> {
  const [ours, theirs] = AUDITED;
  for (const name of AUDITED)
    await cluster.call('POST', '/api/v1/namespaces', { metadata: { name } });
  const kubeconfig = cluster.writeKubeconfig(ours);
  const members = size(10, 2);
  const started: Child[] = [];
  for (let member = 0; member < members; member++) {
    started.push(await startSidecar({ kubeconfig, args: ['--election=quiet'] }));
    started.push(await startClientGo(kubeconfig, theirs, 'quiet'));
  }
  await sleep(size(5000, 0));
  const from = Date.now();
  const windowMs = size(240_000, 6000);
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
  const series = perMinute(`API requests of a quiet election of ${members}`, ours);
  report.compare(series, perMinute("client-go's", theirs), { atMost: 1 / 10 });
}
