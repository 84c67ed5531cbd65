import { LIMITS } from '../protocol/limits.ts';
import type { Data, HoldInfo, LockInfo } from '../protocol/wire.ts';
import { type ErrorDetails, LeaseholdError, hasCode } from './error.ts';
import { pathOf } from './paths.ts';
import type { Transport } from './transport.ts';
import type { DurableHold, DurableOptions, ReleaseOptions } from './types.ts';
import { WindowTimer } from './window.ts';

type Terms = Omit<DurableOptions, 'signal'>;

interface Grant {
  readonly info: HoldInfo;
  readonly sentAt: number;
}

async function ask(
  transport: Transport,
  name: string,
  { signal, ...terms }: DurableOptions,
): Promise<Grant> {
  // This route has no wait without a limit, so the longest one stands in for it.
  const waitSeconds = terms.waitSeconds ?? LIMITS.seconds;
  const body = { ...terms, waitSeconds, durable: true };
  const path = pathOf('locks', name, '/acquire');
  const sentAt = performance.now();
  const waitMs = waitSeconds > 0 ? 1000 * waitSeconds : 0;
  return { info: await transport.call('POST', path, body, signal, waitMs), sentAt };
}

export async function releaseDurable(
  transport: Transport,
  name: string,
  { signal, ...body }: ReleaseOptions,
): Promise<void> {
  await transport.call('POST', pathOf('locks', name, '/release'), body, signal);
}

/** What one answer said of a durable hold. It keeps no connection, and renews nothing by itself. */
class OwnedHold implements DurableHold {
  readonly lock: string;
  readonly key: string | null;
  readonly mode: DurableHold['mode'];
  readonly owner: string;
  readonly token: string;
  readonly data: Data;

  readonly #transport: Transport;
  readonly #terms: Terms;
  readonly #end = new AbortController();
  readonly #window = new WindowTimer(() => this.#lose('expired'));
  readonly signal = this.#end.signal;

  constructor(transport: Transport, terms: Terms, { info, sentAt }: Grant) {
    this.#transport = transport;
    this.#terms = terms;
    this.lock = info.lock;
    this.key = info.key;
    this.mode = info.mode;
    this.owner = terms.owner;
    this.token = info.token;
    this.data = info.data;
    this.#window.extend(sentAt, info);
    if (this.remainingMs() === 0) this.#lose('expired');
  }

  readonly remainingMs = (): number => this.#window.remainingMs();

  readonly renew = async (): Promise<void> => {
    const { lock, owner, token, signal } = this;
    // Asking again for a hold that has ended would take a new one, so this looks first.
    const path = pathOf('locks', lock, '', this.#terms.key);
    const { holders } = await this.#transport.call<LockInfo>('GET', path, undefined, signal);
    if (!holders.some((it) => it.durable && it.owner === owner && it.token === token)) {
      this.#lose('removed');
    }
    try {
      const again = { ...this.#terms, waitSeconds: 0, signal };
      const { info, sentAt } = await ask(this.#transport, lock, again);
      // The new hold is left standing, because another process of the owner may have it too.
      if (info.token !== token) this.#lose('removed', ` Its owner now has token ${info.token}.`);
      this.#window.extend(sentAt, info);
    } catch (error) {
      if (hasCode(error, 'busy', 'suspended', 'lost')) this.#lose('removed');
      else throw error;
    }
    signal.throwIfAborted();
  };

  readonly release = async (): Promise<void> => {
    const { lock, owner, token } = this;
    this.#finish(new LeaseholdError('released', `${lock} was released.`));
    await releaseDurable(this.#transport, lock, { owner, key: this.#terms.key, token });
  };

  #lose(reason: ErrorDetails['reason'], more = ''): void {
    this.#finish(new LeaseholdError('lost', `Lost ${this.lock} (${reason}).${more}`, { reason }));
  }

  #finish(why: LeaseholdError): void {
    this.#window.close();
    this.#end.abort(why);
  }
}

export async function acquireDurable(
  transport: Transport,
  name: string,
  { signal, ...terms }: DurableOptions,
): Promise<DurableHold> {
  return new OwnedHold(transport, terms, await ask(transport, name, { ...terms, signal }));
}
