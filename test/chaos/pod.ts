import { join } from 'node:path';
import { startFaultProxy } from '../support/fault-proxy.ts';
import {
  type Child,
  type Namespace,
  startProcess,
  startSidecar,
  temporaryDirectory,
} from '../support/index.ts';
import type { Tenure } from '../support/tenures.ts';
import { type AppSettings, monotonicMs, tenuresOf } from './reports.ts';

type Proxy = Awaited<ReturnType<typeof startFaultProxy>>;

export interface PodOptions extends Omit<AppSettings, 'sidecarSocket'> {
  namespace: Namespace;
  sidecarArgs: string[];
}

/** An app and its sidecar, each a process, and the sidecar's way to the API server. */
export class Pod {
  /** Those of its apps that have been killed. */
  readonly tenures: Tenure[] = [];
  readonly proxy: Proxy;
  app!: Child;
  sidecar!: Child;
  readonly #options: PodOptions;
  readonly #sidecarSocket = join(temporaryDirectory(), 'api.sock');

  static async start(options: PodOptions) {
    const pod = new Pod(options, await startFaultProxy(options.namespace));
    await pod.startSidecar();
    pod.startApp();
    return pod;
  }

  private constructor(options: PodOptions, proxy: Proxy) {
    this.#options = options;
    this.proxy = proxy;
  }

  async startSidecar() {
    const { namespace, pod, sidecarArgs } = this.#options;
    this.sidecar = await startSidecar({
      in: namespace,
      kubeconfig: this.proxy.kubeconfig,
      identity: `pod-${pod}`,
      args: [`--listen=unix:${this.#sidecarSocket}`, ...sidecarArgs],
    });
  }

  startApp() {
    const { pod, storeSocket, lock, key } = this.#options;
    const settings = { pod, storeSocket, lock, key, sidecarSocket: this.#sidecarSocket };
    const args = [join(import.meta.dirname, 'app.ts'), JSON.stringify(settings)];
    this.app = startProcess(process.execPath, args, { name: `app ${pod}` });
  }

  async killApp() {
    const { app } = this;
    if (!app.running) throw app.failure('ended by itself');
    const killedAt = monotonicMs();
    await app.kill();
    const reports = app.lines
      .filter((line) => line.startsWith('{'))
      .map((line) => JSON.parse(line));
    this.tenures.push(...tenuresOf(reports, killedAt));
  }

  async killSidecar() {
    if (!this.sidecar.running) throw this.sidecar.failure('ended by itself');
    await this.sidecar.kill();
  }
}
