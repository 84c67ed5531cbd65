import { join } from 'node:path';
import * as support from '../support/index.ts';
import { IMAGE } from './step.ts';

const { ROOT, eventually, findProgram, output, startProcess } = support;

export const SYSTEM = 'leasehold-system';
export const APPS = 'apps';
export const PATIENCE = { timeoutMs: 240_000, intervalMs: 500 };

const { E2E_KUBECONFIG, E2E_ON_NODE } = process.env;
if (!E2E_KUBECONFIG || !E2E_ON_NODE) throw new Error('run these tests with `npm run test:e2e`');
const env = { KUBECONFIG: E2E_KUBECONFIG, KUBECACHEDIR: support.temporaryDirectory() };
const programs = { kubectl: await findProgram('kubectl'), helm: await findProgram('helm') };
const options = { env, cwd: ROOT, timeoutMs: 2 * PATIENCE.timeoutMs };

/** In the apps' namespace, unless `args` name another. */
export function kubectl(...args: string[]) {
  return output(programs.kubectl, [`--namespace=${APPS}`, ...args], options);
}

export function helm(...args: string[]) {
  return output(programs.helm, [...args, `--namespace=${SYSTEM}`, '--timeout=4m'], options);
}

export function installOrUpgrade(...values: string[]) {
  const image = [`image.repository=${IMAGE.repository}`, `image.tag=${IMAGE.tag}`];
  const settings = [...image, ...values].map((value) => `--set=${value}`);
  return helm('upgrade', '--install', 'leasehold', 'charts/leasehold', '--wait', ...settings);
}

export function applyExample(name: string) {
  return kubectl('apply', '--filename', join('examples', 'kubernetes', `${name}.yaml`));
}

export async function get(...args: string[]) {
  return JSON.parse(await kubectl('get', ...args, '--output=json'));
}

export async function podsOf(app: string): Promise<any[]> {
  return (await get('pods', `--selector=app=${app}`)).items;
}

/** Waits until the Deployment's pods are all new and Ready, and the old ones are gone. */
export async function rolledOut(app: string) {
  await kubectl('rollout', 'status', `deployment/${app}`, '--timeout=6m');
  return eventually(async () => {
    const pods = await podsOf(app);
    return pods.every((pod) => !pod.metadata.deletionTimestamp) && pods;
  }, PATIENCE);
}

/** SIGKILL from the node, as the kernel would send for lack of memory. */
export async function killApp(podName: string) {
  const { status } = await get('pod', podName);
  const id = status.containerStatuses[0].containerID.replace('containerd://', '');
  const [program, ...prefix] = E2E_ON_NODE!.split(' ');
  await output(program!, [...prefix, 'ctr', '-n', 'k8s.io', 'tasks', 'kill', '-s', 'SIGKILL', id]);
}

export interface Work {
  pod: string;
  atMs: number;
  token: bigint;
}

/** What an example's replicas say that they did as leader, also those that have gone since. */
export class WorkLog {
  readonly #app: string;
  readonly #work: Work[] = [];
  readonly #followed = new Set<string>();

  constructor(app: string) {
    this.#app = app;
  }

  /** Follows, from its first line, each app container that runs now. */
  async follow() {
    for (const { metadata, status } of await podsOf(this.#app)) {
      const { containerID, state } = status.containerStatuses?.[0] ?? {};
      if (!state?.running || this.#followed.has(containerID)) continue;
      this.#followed.add(containerID);
      const args = ['logs', `--namespace=${APPS}`, metadata.name, '--container=app', '--follow'];
      startProcess(programs.kubectl, args, { env }).on('line', (line) => {
        const [, time, token] = /^(\S+) working with token (\d+)$/.exec(line) ?? [];
        if (!time || !token) return;
        this.#work.push({ pod: metadata.name, atMs: Date.parse(time), token: BigInt(token) });
      });
    }
  }

  /** In order of time. All pods share one machine's clock. */
  get work() {
    return this.#work.toSorted((a, b) => a.atMs - b.atMs || Number(a.token - b.token));
  }

  /** Waits for a piece of work that is done from now on. */
  async nextWork() {
    const sinceMs = Date.now();
    await this.follow();
    return eventually(() => this.work.find(({ atMs }) => atMs > sinceMs) ?? false, PATIENCE);
  }

  /** Work that followed a later leader's, or shared another pod's token: signs of two leaders. */
  get overlaps() {
    return this.work.filter(({ token, pod }, index, work) => {
      const before = work[index - 1];
      return before && (token < before.token || (token === before.token && pod !== before.pod));
    });
  }
}
