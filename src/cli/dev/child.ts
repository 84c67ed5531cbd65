import { type ChildProcess, spawn } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { basename } from 'node:path';
import { createInterface } from 'node:readline';

/**
 * How many lines of output are kept. Servers log without end, and only their recent lines explain a
 * failure.
 */
const KEPT_LINES = 20_000;

export interface ChildOptions {
  /** The name used in messages. By default it is the program's. */
  readonly name?: string;
  readonly env?: NodeJS.ProcessEnv;
  readonly cwd?: string;
  readonly uid?: number;
  readonly gid?: number;
}

export interface Exit {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
}

/** A process whose output is kept, and which ends when this one does, even by SIGKILL. */
export class Child extends EventEmitter<{ line: [line: string] }> {
  readonly name: string;
  readonly process: ChildProcess;
  readonly exited: Promise<Exit>;
  /** Standard output and standard error, as they arrived. */
  readonly lines: string[] = [];
  #running = true;

  static start(program: string, args: readonly string[], options: ChildOptions = {}): Child {
    const { name = basename(program), ...spawnOptions } = options;
    // The child gets its own process group, which Ctrl-C doesn't reach, so that the servers can be
    // stopped in order.
    return new Child(name, spawn(program, args, { ...spawnOptions, detached: true }));
  }

  protected constructor(name: string, spawned: ChildProcess) {
    super();
    this.name = name;
    this.process = spawned;
    for (const input of [spawned.stdout, spawned.stderr]) {
      if (input) createInterface({ input }).on('line', (line) => this.#keep(line));
    }
    spawned.on('error', (error) => this.#keep(error.message));
    if (spawned.pid !== undefined) killOnOurExit(spawned, spawned.pid);
    this.exited = new Promise((resolve) => {
      spawned.on('close', (code, signal) => {
        this.#running = false;
        resolve({ code, signal });
      });
    });
  }

  get running(): boolean {
    return this.#running;
  }

  get pid(): number | undefined {
    return this.process.pid;
  }

  signal(signal: NodeJS.Signals): void {
    this.process.kill(signal);
  }

  /** Sends `signal`, and SIGKILL after `timeoutMs`. A paused process is resumed to receive it. */
  async stop(signal: NodeJS.Signals = 'SIGTERM', timeoutMs = 10_000): Promise<Exit> {
    this.signal(signal);
    this.signal('SIGCONT');
    const timer = setTimeout(() => {
      this.signal('SIGKILL');
      // A grandchild may hold these open.
      this.process.stdout?.destroy();
      this.process.stderr?.destroy();
    }, timeoutMs);
    return this.exited.finally(() => clearTimeout(timer));
  }

  kill(): Promise<Exit> {
    return this.stop('SIGKILL', 1000);
  }

  /** An error that shows what the process last said. */
  failure(what: string): Error {
    return new Error([`${this.name} ${what}`, ...this.lines.slice(-15)].join('\n  '));
  }

  /** Polls until `probe` returns a value. It fails on a timeout, or as soon as the process ends. */
  async until<T>(
    what: string,
    probe: () => T | undefined | false | Promise<T | undefined | false>,
    timeoutMs = 120_000,
  ): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      const wasRunning = this.running;
      const found = await probe();
      if (found !== undefined && found !== false) return found;
      if (!wasRunning) throw this.failure(`ended before it ${what}`);
      if (performance.now() > deadline) throw this.failure(`never ${what}`);
      await new Promise((resolve) => setTimeout(resolve, 25));
    }
  }

  #keep(line: string): void {
    if (this.lines.push(line) > 2 * KEPT_LINES) this.lines.splice(0, KEPT_LINES);
    this.emit('line', line);
  }
}

/**
 * Kills the child's process group when this process dies, even by SIGKILL. A shell waits in `read`
 * on a pipe from this process, which returns only when the kernel closes that pipe.
 */
function killOnOurExit(child: ChildProcess, pid: number): void {
  const guard = spawn('/bin/sh', ['-c', 'read _; kill -s KILL -- "-$0"', String(pid)], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  child.on('exit', () => guard.kill('SIGKILL'));
}
