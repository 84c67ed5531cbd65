import { hash } from 'node:crypto';
import type { KeyOptions } from '../engine/outside-store.ts';
import type {
  Address,
  CallOptions,
  Copy,
  Failure,
  Present,
  Store,
  Watch,
  WriteOutcome,
} from '../engine/store.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../lock/document.ts';
import { isObject } from '../lock/shape.ts';
import { ANNOTATION } from '../protocol/names.ts';
import type { Channels } from './channels.ts';
import { type Driver, type Guard, type KeyCall, WATCH_LEASE_MS } from './driver.ts';

/**
 * How long a record without data outlives its last write, on top of two lease durations. Expiry
 * only cleans up: it goes by the server's wall clock, so it stays far from any window.
 */
const KEEP_MS = { free: 30_000, held: 3_600_000 } as const;

/** A watch reads this often, in case it has missed a message. */
const REREAD_MS = WATCH_LEASE_MS / 3;

const RETRY_MS = { first: 100, max: 3000 } as const;
const WATCH_TIMEOUT_MS = 5000;
const EMPTY_TEXT = JSON.stringify(EMPTY_DOCUMENT);

export interface ServerKeysParts extends KeyOptions {
  readonly guard: Guard;
  readonly driver: Driver;
  readonly channels: Channels;
  readonly failure: (error: unknown) => Failure;
}

type Change = Pick<KeyCall, 'version' | 'document' | 'keepMs'>;

const NO_CHANGE: Change = { version: '0', document: '', keepMs: 0 };

function present(version: string, uid: string, document: LockDocument): Present {
  return { kind: 'present', version: BigInt(version), uid, deleting: false, document };
}

/** Text that is no document is shown as an unreadable state, which the engine never overwrites. */
function parseDocument(text: string): LockDocument {
  try {
    const parsed: unknown = JSON.parse(text);
    if (isObject(parsed) && isObject(parsed.annotations) && isObject(parsed.spec)) {
      return parsed as unknown as LockDocument;
    }
  } catch {
    // The same as JSON of another shape.
  }
  return { annotations: { [ANNOTATION.state]: 'unreadable' }, spec: {} };
}

/** The keys of one lock on a server, under one pin. */
export class ServerKeys implements Store {
  readonly #parts: ServerKeysParts;
  readonly #channelPrefix: string;

  constructor(parts: ServerKeysParts) {
    this.#parts = parts;
    // Under its own pin only. With the key's part it fits PostgreSQL's 63 characters.
    this.#channelPrefix = `leasehold:${hash('sha256', JSON.stringify(parts.guard)).slice(0, 20)}:`;
  }

  read(address: Address, { timeoutMs }: CallOptions): Promise<Copy | Failure> {
    return this.#read('read', address, timeoutMs);
  }

  create(address: Address, { timeoutMs }: CallOptions): Promise<WriteOutcome> {
    const change = { version: '0', document: EMPTY_TEXT, keepMs: KEEP_MS.free };
    return this.#call('create', address, change, EMPTY_DOCUMENT, timeoutMs);
  }

  write(
    address: Address,
    base: Present,
    document: LockDocument,
    { timeoutMs }: CallOptions,
  ): Promise<WriteOutcome> {
    const change = {
      version: String(base.version),
      document: JSON.stringify(document),
      keepMs: this.#keepMs(document),
    };
    return this.#call('write', address, change, document, timeoutMs);
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    let timer: NodeJS.Timeout | undefined;
    let retryMs: number = RETRY_MS.first;
    let closed = false;
    const readIn = (delayMs: number): void => {
      clearTimeout(timer);
      timer = setTimeout(() => void read(), delayMs).unref();
    };
    const read = async (): Promise<void> => {
      const copy = await this.#read('watch', address, WATCH_TIMEOUT_MS);
      if (closed) return;
      const failed = copy.kind === 'failed';
      retryMs = failed ? Math.min(2 * retryMs, RETRY_MS.max) : RETRY_MS.first;
      readIn((failed ? retryMs : REREAD_MS) * (1 - Math.random() / 4));
      if (!failed) onCopy(copy);
    };
    const unsubscribe = this.#parts.channels.subscribe(this.#locate(address).channel, (message) => {
      const [, version, uid, text] = /^(\d+) (\d+) (.*)$/s.exec(message) ?? [];
      if (version && uid && text) onCopy(present(version, uid, parseDocument(text)));
      else void read();
    });
    // The subscription brings the first read. Should it be slow, this one comes first.
    readIn(RETRY_MS.max);
    return {
      close: () => {
        closed = true;
        clearTimeout(timer);
        unsubscribe();
      },
    };
  }

  #keepMs({ annotations, spec }: LockDocument): number {
    if (annotations[ANNOTATION.data] !== undefined) return 0;
    const durationsMs = 2000 * (spec.leaseDurationSeconds ?? 0);
    if (!spec.holderIdentity) return durationsMs + KEEP_MS.free;
    return durationsMs + KEEP_MS.held + Math.ceil(this.#parts.lockDelayMs());
  }

  #locate(address: Address): Pick<KeyCall, 'key' | 'channel'> {
    const key = hash('sha256', address.key ?? '');
    return { key, channel: this.#channelPrefix + key.slice(0, 32) };
  }

  async #read(verb: 'read' | 'watch', at: Address, timeoutMs: number): Promise<Copy | Failure> {
    const outcome = await this.#call(verb, at, NO_CHANGE, EMPTY_DOCUMENT, timeoutMs);
    return outcome.kind === 'conflict' ? outcome.current : outcome;
  }

  async #call(
    verb: KeyCall['verb'],
    address: Address,
    change: Change,
    written: LockDocument,
    timeoutMs: number,
  ): Promise<Present | Failure | { kind: 'conflict'; current: Copy }> {
    const { driver, guard, failure, onUnbound } = this.#parts;
    try {
      const call = { verb, guard, ...this.#locate(address), ...change };
      const reply = await driver.call(call, timeoutMs);
      if (reply[0] === 'written') return present(reply[1], reply[2], written);
      if (reply[0] === 'unbound') {
        onUnbound();
        return failure('it was restarted, emptied or replaced');
      }
      const [, version, uid, text] = reply;
      const current: Copy =
        uid === null || text === null
          ? { kind: 'absent', version: BigInt(version) }
          : present(version, uid, parseDocument(text));
      return { kind: 'conflict', current };
    } catch (error) {
      return failure(error);
    }
  }
}
