import { write } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isatty } from 'node:tty';
import type { Ask } from '../../engine/ask.ts';
import { Engine } from '../../engine/engine.ts';
import { type LockError, Obstacle } from '../../protocol/errors.ts';
import type { HolderInfo, Reason } from '../../protocol/wire.ts';
import type { RunFlags } from '../commands/run.ts';
import { UsageError } from '../flags.ts';
import { openLocks } from '../locks.ts';
import { participant } from '../participant.ts';
import { printable, someOf } from '../terminal.ts';
import { DataServer } from './data-server.ts';
import { FORWARDED_SIGNALS, exitCode } from './orders.ts';
import { type Outcome, Turn } from './turn.ts';

/** After sysexits.h, so that they are seldom a command's own. */
const EXIT = { unavailable: 69, busy: 75, lost: 76 } as const;

const STOP_SIGNALS: ReadonlySet<string> = new Set(['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM']);

/** Between a refusal or a loss and the next request. */
const RETRY_MS = 1000;

/** With no `--wait`, how long a plain run tries to reach the cluster. In line, it waits for good. */
const CONNECT_PATIENCE_MS = 30_000;

const LOSSES: Partial<Record<Reason, string>> = {
  expired: 'it could not be renewed in time',
  removed: 'it was taken from this holder',
};

function heldBy(holders: readonly HolderInfo[] = []): string {
  const names = holders.map((holder) =>
    holder.kind === 'lock-delay' ? 'its lock delay' : holder.identity,
  );
  return names.length > 0 ? `, held by ${someOf(names)}` : '';
}

function isOutage(error: LockError): boolean {
  return error.code === 'unavailable' && !(error instanceof Obstacle);
}

/** Takes turns at one lock: one, or under `--supervise` as many as it takes. */
class Runner {
  readonly #name: string;
  readonly #argv: readonly string[];
  readonly #flags: RunFlags;
  readonly #engine: Engine;
  readonly #data: DataServer;
  #turn: Turn | undefined;
  #stoppedBy: NodeJS.Signals | undefined;
  #everGranted = false;
  #lastSaid = '';
  #saying = Promise.resolve();

  constructor(name: string, argv: readonly string[], flags: RunFlags, engine: Engine) {
    this.#name = name;
    this.#argv = argv;
    this.#flags = flags;
    this.#engine = engine;
    this.#data = new DataServer(engine);
  }

  /** Resolves to the exit code. */
  async run(): Promise<number> {
    await this.#data.start();
    let code: number | undefined;
    while (code === undefined) {
      code = this.#stoppedBy ? exitCode(null, this.#stoppedBy) : await this.#takeTurn();
    }
    this.#data.close();
    await this.#engine.drain(0);
    await this.#saying;
    return code;
  }

  signal(signal: NodeJS.Signals): void {
    this.#turn?.signal(signal);
    if (!STOP_SIGNALS.has(signal)) return;
    this.#turn?.cancel();
    // A running daemon takes SIGHUP as an order to reload, and must still be started again later.
    if (signal !== 'SIGHUP' || !this.#turn?.granted) this.#stoppedBy = signal;
  }

  /** Resolves to the exit code, or to nothing if another turn follows. */
  async #takeTurn(): Promise<number | undefined> {
    const { supervise = false, leftoverTimeout } = this.#flags;
    const name = this.#name;
    const chatty = supervise || isatty(2);
    let waited = false;
    this.#turn = new Turn({
      engine: this.#engine,
      data: this.#data,
      ask: this.#ask(),
      argv: this.#argv,
      leftoverTimeoutMs: leftoverTimeout,
      interactive: !supervise,
      onWaiting: ({ holders, position }) => {
        waited = true;
        if (chatty) this.#say(`waiting for ${name}${heldBy(holders)} (number ${position} in line)`);
      },
      onGranted: ({ token }) => {
        this.#everGranted = true;
        if (supervise || (chatty && waited)) this.#say(`holding ${name} with token ${token}`);
      },
      onYield: (reason, graceMs) => {
        const grace = `${Math.round(graceMs / 1000)}s`;
        this.#say(`asked to yield ${name} (${reason}): the command has ${grace} to stop`);
      },
    });
    const outcome = await this.#turn.take();
    this.#turn = undefined;
    if (this.#stoppedBy || !this.#goesOnAfter(outcome)) return this.#conclude(outcome);
    if (chatty) this.#conclude(outcome);
    if (outcome.kind !== 'ran') await sleep(RETRY_MS);
    return undefined;
  }

  #ask(): Ask {
    const { key, shared, priority, value, wait } = this.#flags;
    const locks = [{ name: this.#name, key, mode: shared ? 'shared' : 'exclusive' } as const];
    return { locks, priority, value, waitSeconds: wait === undefined ? undefined : wait / 1000 };
  }

  #goesOnAfter(outcome: Outcome): boolean {
    const { supervise = false, wait } = this.#flags;
    if (outcome.kind === 'ran') return supervise && outcome.yielded && !outcome.failure;
    if (outcome.kind !== 'refused') return supervise && outcome.kind === 'lost';
    const { code } = outcome.error;
    if (code === 'busy' || code === 'suspended') return false;
    if (!isOutage(outcome.error)) return this.#everGranted;
    return wait === undefined && (supervise || performance.now() < CONNECT_PATIENCE_MS);
  }

  /** Says what went wrong, if anything did, and gives the exit code that it calls for. */
  #conclude(outcome: Outcome): number {
    if (outcome.kind === 'cancelled') return exitCode(null, this.#stoppedBy ?? 'SIGTERM');
    if (outcome.kind === 'refused') return this.#concludeRefusal(outcome.error);
    if (outcome.kind === 'lost') {
      const cause = LOSSES[outcome.reason] ?? 'the grace period ran out';
      this.#say(`lost ${this.#name} (${outcome.reason}): ${cause}, so the command was stopped`);
      return EXIT.lost;
    }
    if (outcome.failure) this.#say(outcome.failure);
    return outcome.code;
  }

  #concludeRefusal(error: LockError): number {
    const { code, message, fields } = error;
    if (code === 'busy' || code === 'suspended') {
      this.#say(`${this.#name} is ${code}${heldBy(fields.holders)}`);
      return EXIT.busy;
    }
    this.#say(message);
    return isOutage(error) ? EXIT.unavailable : 1;
  }

  /**
   * Not by `process.stderr`: it would make a pipe that the command shares non-blocking, and stall
   * the renewals while a terminal is paused.
   */
  #say(text: string): void {
    if (text === this.#lastSaid) return;
    this.#lastSaid = text;
    const line = `leasehold: ${printable(text)}\n`;
    this.#saying = this.#saying.then(() => new Promise((done) => write(2, line, () => done())));
  }
}

export async function runCommand(
  name: string,
  argv: readonly string[],
  flags: RunFlags,
): Promise<never> {
  if (process.platform === 'win32') {
    throw new UsageError('run needs process groups, which Windows lacks. Run it under WSL.');
  }
  const { store, keyStores } = await openLocks(flags);
  const engine = new Engine({ ...participant(flags), store, keyStores });
  const runner = new Runner(name, argv, flags, engine);
  for (const signal of FORWARDED_SIGNALS) process.on(signal, () => runner.signal(signal));
  // Ctrl-Z would stop the renewals, and not the command.
  process.on('SIGTSTP', () => undefined);
  process.exit(await runner.run());
}
