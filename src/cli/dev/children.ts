// What both playgrounds start and stop: processes of the running executable, and their control planes.
import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { MissingProgramError } from '../../toolchain/programs.js';
import { exit } from '../exit.ts';
import { UsageError } from '../flags.ts';
import { Child } from './child.ts';
import { ControlPlane } from './control-plane.ts';
import { type SidecarInfo, say } from './narration.ts';
import { Parts } from './parts.ts';
import { LOOPBACK } from './ports.ts';

/** Makes a missing program the user's to mend. */
export function explained(error: unknown): never {
  throw error instanceof MissingProgramError ? new UsageError(error.message) : error;
}

function serverFlags({ kubeconfig }: ControlPlane): string[] {
  return [`--kubeconfig=${kubeconfig}`, `--metrics-listen=${LOOPBACK}:0`];
}

export class Children {
  readonly executable = realpathSync(process.argv[1] ?? '');
  readonly #stopping = new AbortController();
  readonly stopping = this.#stopping.signal;
  /** What the console may stop and start again. */
  readonly parts = new Parts(this.stopping);
  readonly #planes: ControlPlane[] = [];
  readonly #children: Child[] = [];

  async preparePlane(): Promise<ControlPlane> {
    const crdDirectory = join(this.executable, '..', '..', 'crds');
    const plane = await ControlPlane.prepare({ crdDirectory }).catch(explained);
    this.#planes.push(plane);
    return plane;
  }

  start(name: string, args: string[]): Child {
    // A flag meant for the user's own sidecar, such as LEASEHOLD_STANDALONE, must not reach these.
    const inherited = Object.entries(process.env).filter(([key]) => !key.startsWith('LEASEHOLD_'));
    const child = Child.start(process.execPath, [this.executable, ...args], {
      name,
      env: Object.fromEntries(inherited),
    });
    child.on('line', (line) => {
      if (line.startsWith('{"level":"error"')) say(`${name}: ${line}`);
    });
    this.#children.push(child);
    return child;
  }

  startOperator(name: string, plane: ControlPlane): Child {
    return this.start(name, ['operator', '--namespace=kube-system', ...serverFlags(plane)]);
  }

  async startSidecar(sidecar: SidecarInfo, plane: ControlPlane, args: string[]): Promise<Child> {
    const { identity, port } = sidecar;
    const own = [`--listen=${LOOPBACK}:${port}`, `--identity=${identity}`, ...serverFlags(plane)];
    const child = this.start(`the sidecar ${identity}`, ['sidecar', ...own, ...args]);
    await child.until('listened', () =>
      child.lines.some((line) => line.includes('"server":"api"')),
    );
    return child;
  }

  /** Lets the console stop and start the API server. */
  addApiServer(group: string, { apiServer }: ControlPlane): Promise<void> {
    const start = (): Promise<Child> => apiServer.start().then(() => apiServer.child);
    return this.parts.add({ group, label: 'API server', kill: 'Stop', start });
  }

  /**
   * Waits for a signal, or for `work` to fail. It then kills everything and exits. The clusters' data
   * is deleted too, so no holder needs to release first.
   */
  async run(work: () => Promise<void>): Promise<never> {
    const ended = Promise.withResolvers<Error | undefined>();
    // The listeners are never removed, because under npm one Ctrl-C arrives more than once.
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
      process.on(signal, () => ended.resolve(undefined));
    process.stdout.on('error', () => ended.resolve(undefined));
    work().catch(ended.resolve);
    const failure = await ended.promise;
    this.#stopping.abort();
    await Promise.all(this.#children.map((child) => child.kill()));
    await Promise.all(this.#planes.map((plane) => plane.stop()));
    if (failure) console.error(`error: ${failure.message}`);
    return exit(failure ? 1 : 0);
  }
}
