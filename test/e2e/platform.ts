import { basename, delimiter, dirname, join } from 'node:path';
import { expect } from 'vitest';
import * as support from '../support/index.ts';
import { IMAGE } from './step.ts';

const { ROOT, eventually, findProgram, output, startProcess } = support;

export const SYSTEM = 'leasehold-system';
/** The namespace of the scenario file that is running. */
export const APPS = `apps-${basename(expect.getState().testPath!, '.test.ts')}`;
export const PATIENCE = { timeoutMs: 240_000, intervalMs: 500 };

const { E2E_KUBECONFIG, E2E_ON_NODE, E2E_API_SERVER_PID } = process.env;
if (!E2E_KUBECONFIG || !E2E_ON_NODE || !E2E_API_SERVER_PID)
  throw new Error('run these tests with `npm run test:e2e`');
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

export async function helmHasRelease() {
  const args = ['list', '--short', `--namespace=${SYSTEM}`];
  return (await output(programs.helm, args, options)).includes('leasehold');
}

/** Runs lines from the docs in the checkout, with helm, and kubectl in the apps' namespace. */
export function shell(script: string) {
  const PATH = [...Object.values(programs).map(dirname), process.env.PATH].join(delimiter);
  const preamble = `kubectl() { command kubectl --namespace=${APPS} "$@"; }\n`;
  return output('sh', ['-ec', preamble + script], { ...options, env: { ...env, PATH } });
}

export function installOrUpgrade(...values: string[]) {
  const image = [`image.repository=${IMAGE.repository}`, `image.tag=${IMAGE.tag}`];
  const settings = [...image, ...values].map((value) => `--set=${value}`);
  return helm('upgrade', '--install', 'leasehold', 'charts/leasehold', '--wait', ...settings);
}

export function applyExample(name: string) {
  return kubectl('apply', '--filename', join('examples', 'kubernetes', `${name}.yaml`));
}

export function apply(object: object) {
  const args = ['apply', `--namespace=${APPS}`, '--filename=-'];
  return output(programs.kubectl, args, { ...options, input: JSON.stringify(object) });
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

function onNode(...command: string[]) {
  const [program, ...prefix] = E2E_ON_NODE!.split(' ');
  return output(program!, [...prefix, ...command]);
}

/** Freezes the API server while `work` runs. Calls to it hang, as when its machine is lost. */
export async function withoutApiServer(work: () => Promise<void>) {
  const signal = (name: string) => onNode('sh', '-c', `kill -s ${name} ${E2E_API_SERVER_PID}`);
  await signal('STOP');
  try {
    await work();
  } finally {
    await signal('CONT');
  }
}

/** Signals a container's process 1 from the node. */
export async function signalContainer(podName: string, container: string, signal: string) {
  const { containerStatuses, initContainerStatuses = [] } = (await get('pod', podName)).status;
  const all = [...containerStatuses, ...initContainerStatuses];
  const id = all.find(({ name }) => name === container).containerID.replace('containerd://', '');
  await onNode('ctr', '-n', 'k8s.io', 'tasks', 'kill', '-s', signal, id);
}

/** SIGKILL from the node, as the kernel would send for lack of memory. */
export async function killApp(podName: string) {
  const { spec } = await get('pod', podName);
  await signalContainer(podName, spec.containers[0].name, 'SIGKILL');
}

export interface Work {
  pod: string;
  atMs: number;
  token: bigint;
  /** Only a member of a group has one. */
  shard?: string;
}

const WORK_LINE = /^(\S+) working (?:on shard (\d+) )?with token (\d+)$/;

/** What an example's replicas say that they did under a hold, also those that have gone since. */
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
        const [, time, shard, token] = WORK_LINE.exec(line) ?? [];
        if (!time || !token) return;
        this.#work.push({
          pod: metadata.name,
          atMs: Date.parse(time),
          token: BigInt(token),
          shard,
        });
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
    const last = new Map<Work['shard'], Work>();
    return this.work.filter((work) => {
      const { token, pod, shard } = work;
      const before = last.get(shard);
      last.set(shard, work);
      return before && (token < before.token || (token === before.token && pod !== before.pod));
    });
  }
}
