import { setTimeout as sleep } from 'node:timers/promises';
import { explainLockName, isLockName } from '../protocol/names.ts';
import type { ElectionInfo, LockInfo, StateStreamEvent } from '../protocol/wire.ts';
import { LeaseholdError, hasCode } from './error.ts';
import { openHold } from './hold.ts';
import { Transport, onAbort } from './transport.ts';
import type {
  ClientOptions,
  Hold,
  LeadOptions,
  LockOptions,
  ReadOptions,
  SetMember,
  SetOptions,
  Work,
} from './types.ts';

/** Before `lead` campaigns again after a failure. */
const RETRY_MS = 1000;

function pathOf(
  collection: 'locks' | 'elections',
  name: string,
  suffix = '',
  key?: string,
): string {
  if (typeof name !== 'string' || !isLockName(name)) {
    const detail = `name: ${explainLockName(String(name))}`;
    throw new LeaseholdError('invalid', detail, { field: 'name' });
  }
  const query = key === undefined ? '' : `?key=${encodeURIComponent(key)}`;
  return `/v1/${collection}/${name}${suffix}${query}`;
}

type OptionsAndWork<Options, T> = [work: Work<T>] | [options: Options, work: Work<T>];

function split<Options, T>(rest: OptionsAndWork<Options, T>): [Partial<Options>, Work<T>] {
  const [options, work] = rest.length === 1 ? [{}, rest[0]] : rest;
  if (typeof work !== 'function') throw new TypeError('The last argument must be a function.');
  return [options, work];
}

/** Always releases. The work's own error says more than that of the release. */
async function workUnder<T>(hold: Hold, work: Work<T>): Promise<T> {
  let result: T;
  try {
    result = await work(hold);
  } catch (error) {
    await hold.release().catch(() => undefined);
    throw error;
  }
  await hold.release();
  return result;
}

/** A client of one sidecar. It keeps no connection but those of its waits and holds. */
export class Leasehold {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options.url);
  }

  /** Runs `work` under the lock, and releases it. Rejects with `lost` if it was lost meanwhile. */
  async withLock<T>(name: string, ...rest: OptionsAndWork<LockOptions, T>): Promise<T> {
    const [options, work] = split(rest);
    return workUnder(await this.acquire(name, options), work);
  }

  /** As `withLock`, for several locks: all or none, and free of deadlock. */
  async withLocks<T>(
    locks: readonly SetMember[],
    ...rest: OptionsAndWork<SetOptions, T>
  ): Promise<T> {
    const [options, work] = split(rest);
    return workUnder(await this.acquireAll(locks, options), work);
  }

  /** Waits for the lock. Release the hold, or declare it with `await using`. */
  async acquire(name: string, options: LockOptions = {}): Promise<Hold> {
    return openHold(this.#transport, pathOf('locks', name, '/hold'), options);
  }

  /** Gives nothing if the lock is busy or suspended. By default it doesn't wait. */
  async tryAcquire(name: string, options: LockOptions = {}): Promise<Hold | undefined> {
    try {
      return await this.acquire(name, { ...options, waitSeconds: options.waitSeconds ?? 0 });
    } catch (error) {
      if (hasCode(error, 'busy', 'suspended')) return undefined;
      throw error;
    }
  }

  async acquireAll(locks: readonly SetMember[], options: SetOptions = {}): Promise<Hold> {
    const members = locks.map((lock) => (typeof lock === 'string' ? { name: lock } : lock));
    const request = { ...options, locks: members };
    return openHold(this.#transport, '/v1/lock-sets/hold', request);
  }

  /**
   * Runs `work` for each term as the leader, and campaigns again when a term was cut short, also
   * across a restart of the sidecar. It settles as `work` does when that ends of its own accord,
   * and resolves to nothing once `options.signal` has aborted and the work has stopped.
   */
  async lead<T>(name: string, ...rest: OptionsAndWork<LeadOptions, T>): Promise<T | undefined> {
    const [{ onError, ...options }, work] = split(rest);
    const { signal } = options;
    const path = pathOf('elections', name, '/campaign');
    // The sidecar may not yet have noticed that this client's last campaign is over.
    for (let again = false; !signal?.aborted; again = true) {
      let interrupted = false;
      const term = async (hold: Hold): Promise<T> => {
        try {
          return await work(hold);
        } finally {
          interrupted = hold.signal.aborted;
        }
      };
      try {
        const result = await workUnder(await openHold(this.#transport, path, options), term);
        if (!interrupted) return result;
      } catch (error) {
        const passing = ['unavailable', 'too-many', 'lost', ...(again ? ['busy'] : [])];
        if (signal?.aborted && (error === signal.reason || interrupted)) break;
        if (!interrupted && !hasCode(error, ...passing)) throw error;
        // An aborted timer or fetch is how work ordinarily stops.
        if (hasCode(error, 'yield') || hasCode((error as Error | undefined)?.cause, 'yield'))
          continue;
        onError?.(error);
        await sleep(RETRY_MS, undefined, { signal }).catch(() => undefined);
      }
    }
    return undefined;
  }

  /** Who leads, for a follower. A leader goes by its hold. */
  async election(name: string, { signal }: Omit<ReadOptions, 'key'> = {}): Promise<ElectionInfo> {
    return this.#transport.call('GET', pathOf('elections', name), undefined, signal);
  }

  /** The lock's holders, waiters, policy and data. */
  async state(name: string, { key, signal }: ReadOptions = {}): Promise<LockInfo> {
    return this.#transport.call('GET', pathOf('locks', name, '', key), undefined, signal);
  }

  /** The state now and on each change. Ends when `signal` aborts, and throws if the stream breaks. */
  async *watch(
    name: string,
    { key, signal }: ReadOptions = {},
  ): AsyncGenerator<LockInfo & { readonly stale: boolean }, void> {
    const path = pathOf('locks', name, '/events', key);
    try {
      const stream = await this.#transport.stream<StateStreamEvent>('GET', path, undefined, signal);
      const forget = onAbort(signal, () => stream.close());
      try {
        for await (const event of stream.events) if (event.event === 'state') yield event;
      } finally {
        forget();
        stream.close();
      }
      throw new LeaseholdError('unavailable', 'The sidecar ended the stream.');
    } catch (error) {
      if (!signal?.aborted) throw error;
    }
  }
}

/** `Leasehold.withLock`, on the sidecar at `LEASEHOLD_URL`. */
export async function withLock<T>(
  name: string,
  ...rest: OptionsAndWork<LockOptions, T>
): Promise<T> {
  return new Leasehold().withLock(name, ...rest);
}
