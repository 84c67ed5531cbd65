import { join } from 'node:path';
import { findProgram, onCleanUp, temporaryDirectory } from '../support/index.ts';
import { IMAGE_NAME, step } from './step.ts';

export async function runOnKind(vitest: string[]) {
  const kind = await findProgram('kind');
  const name = `leasehold-e2e-${process.pid}`;
  const KUBECONFIG = join(temporaryDirectory(), 'kubeconfig');
  await step(['docker', 'build', `--tag=${IMAGE_NAME}`, '.']);
  onCleanUp(() => step([kind, 'delete', 'cluster', `--name=${name}`], { KUBECONFIG }));
  await step([kind, 'create', 'cluster', `--name=${name}`, '--wait=5m'], { KUBECONFIG });
  await step([kind, 'load', 'docker-image', IMAGE_NAME, `--name=${name}`]);
  const E2E_ON_NODE = `docker exec ${name}-control-plane`;
  await step(vitest, { E2E_KUBECONFIG: KUBECONFIG, E2E_ON_NODE });
}
