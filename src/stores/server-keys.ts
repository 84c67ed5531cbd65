import { hash } from 'node:crypto';
import { backoffMs } from '../backoff.ts';
import type { KeyDirectory, ListingStore, ScanOutcome, ScanRequest } from '../engine/directory.ts';
import type { KeyOptions } from '../engine/keys/outside-store.ts';
import type {
  Address,
  Annotation,
  CallOptions,
  Copy,
  Failure,
  Present,
  Watch,
  WriteOutcome,
} from '../engine/store.ts';
import { decode } from '../lock/codec.ts';
import { EMPTY_DOCUMENT, type LockDocument } from '../lock/document.ts';
import { isObject } from '../lock/shape.ts';
import { ANNOTATION } from '../protocol/names.ts';
import type { Channels } from './channels.ts';
import {
  type AnnotateReply,
  type Driver,
  type Guard,
  type KeyCall,
  WATCH_LEASE_MS,
} from './driver.ts';
import { hashOfKey, keyInUse } from './stored-key.ts';

/**
 * How long the server keeps a record without data after its last write, on top of two lease
 * durations. Expiry is only for cleaning up. It goes by the server's wall clock, so it must come
 * long after any window has ended. A record with waiters counts as held, and because waiters don't
 * write, their watches put off its expiry.
 */
const KEEP_MS = { free: 30_000, held: 3_600_000 } as const;

/** A watch reads this often, in case it has missed a message. */
const REREAD_MS = WATCH_LEASE_MS / 3;

const RETRY = { firstMs: 200, maxMs: 3000 };
const WATCH_TIMEOUT_MS = 5000;

export interface ServerKeysParts extends KeyOptions {
  readonly guard: Guard;
  readonly driver: Driver;
  readonly channels: Channels;
  readonly failure: (error: unknown) => Failure;
}

type Change = Pick<KeyCall, 'version' | 'document' | 'keepMs' | 'inUse'>;

type Outcome = Present | Failure | { kind: 'conflict'; current: Copy };

const NO_CHANGE: Change = { version: '0', document: '', keepMs: 0 };

/** On every server, a record's uid is its first version. */
function present(version: string, uid: string, document: LockDocument): Present {
  const firstVersion = BigInt(uid);
  return {
    kind: 'present',
    version: BigInt(version),
    uid,
    firstVersion,
    deleting: false,
    document,
  };
}

/**
 * Parses a stored document. Invalid text becomes a document with an unreadable state, which the
 * engine never overwrites.
 */
function parseDocument(text: string): LockDocument {
  try {
    const parsed: unknown = JSON.parse(text);
    if (isObject(parsed) && isObject(parsed.annotations) && isObject(parsed.spec)) {
      return parsed as unknown as LockDocument;
    }
  } catch {
    // Invalid JSON is treated like JSON of the wrong shape.
  }
  return { annotations: { [ANNOTATION.state]: 'unreadable' }, spec: {} };
}

function hasWaiters(document: LockDocument): boolean {
  // This spares most releases a parse. It can't match inside a string, where quotes are escaped.
  if (document.annotations[ANNOTATION.state]?.includes('"waiters":[]')) return false;
  const decoded = decode({ document, deleting: false });
  return decoded.kind === 'record' && decoded.record.state.waiters.length > 0;
}

/** The keys of one lock on a server, under one pin. */
export class ServerKeys implements ListingStore {
  readonly directory: KeyDirectory = {
    scan: (_lock, request, { timeoutMs }) => this.#scan(request, timeoutMs),
  };
  readonly #parts: ServerKeysParts;
  readonly #channelPrefix: string;
  /** A driver passes the same address to every call, so its key is hashed once. */
  readonly #hashes = new WeakMap<Address, string>();

  constructor(parts: ServerKeysParts) {
    this.#parts = parts;
    // The prefix depends on the guard, so a watch hears only of changes under its own pin. With the
    // key's part, a channel's name still fits PostgreSQL's limit of 63 characters.
    this.#channelPrefix = `leasehold:${hash('sha256', JSON.stringify(parts.guard)).slice(0, 20)}:`;
  }

  read(address: Address, { timeoutMs }: CallOptions): Promise<Copy | Failure> {
    return this.#read('read', address, 0, timeoutMs);
  }

  create(
    address: Address,
    { timeoutMs }: CallOptions,
    document = EMPTY_DOCUMENT,
  ): Promise<WriteOutcome> {
    return this.#call('create', address, this.#change(0n, document), document, timeoutMs);
  }

  write(
    address: Address,
    base: Present,
    document: LockDocument,
    { timeoutMs }: CallOptions,
  ): Promise<WriteOutcome> {
    return this.#call('write', address, this.#change(base.version, document), document, timeoutMs);
  }

  annotate(
    address: Address,
    { uid }: Present,
    { name, text }: Annotation,
    { timeoutMs }: CallOptions,
  ): Promise<WriteOutcome> {
    const { driver, guard } = this.#parts;
    const entry = { label: `${JSON.stringify(name)}:`, value: JSON.stringify(text) };
    const call = { guard, uid, ...this.#locate(address), ...entry };
    return this.#outcomeOf(driver.annotate(call, timeoutMs), EMPTY_DOCUMENT);
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    let timer: NodeJS.Timeout | undefined;
    let failures = 0;
    let closed = false;
    let latest = EMPTY_DOCUMENT;
    const report = (copy: Copy): void => {
      latest = copy.kind === 'present' ? copy.document : EMPTY_DOCUMENT;
      onCopy(copy);
    };
    const readIn = (delayMs: number): void => {
      clearTimeout(timer);
      timer = setTimeout(() => void read(), delayMs).unref();
    };
    const read = async (): Promise<void> => {
      const keepMs = hasWaiters(latest) ? this.#keep(latest).keepMs : 0;
      const copy = await this.#read('watch', address, keepMs, WATCH_TIMEOUT_MS);
      if (closed) return;
      const failed = copy.kind === 'failed';
      const jitter = Math.random() / 2;
      failures = failed ? failures + 1 : 0;
      readIn(failed ? backoffMs(RETRY, failures, jitter) : REREAD_MS * (1 - jitter / 2));
      if (!failed) report(copy);
    };
    const unsubscribe = this.#parts.channels.subscribe(this.#locate(address).channel, (message) => {
      const [, version, uid, text] = /^(\d+) (\d+) (.*)$/s.exec(message) ?? [];
      if (version && uid && text) report(present(version, uid, parseDocument(text)));
      else void read();
    });
    // The first read happens once the subscription stands, or at this timer if that is slow.
    readIn(RETRY.maxMs);
    return {
      close: () => {
        closed = true;
        clearTimeout(timer);
        unsubscribe();
      },
    };
  }

  async #scan(request: ScanRequest, timeoutMs: number): Promise<ScanOutcome> {
    const { driver, guard, failure } = this.#parts;
    try {
      const reply = await driver.scan({ guard, ...request }, timeoutMs);
      if (reply.kind === 'unbound') return this.#unbound();
      if (reply.kind === 'bad-cursor') return reply;
      const keys = reply.records.flatMap(
        ([keyHash, uid, text]) => keyInUse(keyHash, present(uid, uid, parseDocument(text))) ?? [],
      );
      return { kind: 'scanned', keys, next: reply.next };
    } catch (error) {
      return failure(error);
    }
  }

  #unbound(): Failure {
    this.#parts.onUnbound();
    return this.#parts.failure('it was restarted, emptied or replaced');
  }

  #change(version: bigint, document: LockDocument): Change {
    const { keepMs, inUse } = this.#keep(document);
    return { version: String(version), document: JSON.stringify(document), keepMs, inUse };
  }

  #keep(document: LockDocument): Pick<KeyCall, 'keepMs' | 'inUse'> {
    const { annotations, spec } = document;
    if (annotations[ANNOTATION.data] !== undefined) return { keepMs: 0 };
    const inUse = Boolean(spec.holderIdentity) || hasWaiters(document);
    const extraMs = inUse ? KEEP_MS.held + Math.ceil(this.#parts.lockDelayMs()) : KEEP_MS.free;
    return { keepMs: 2000 * (spec.leaseDurationSeconds ?? 0) + extraMs, inUse };
  }

  #locate(address: Address): Pick<KeyCall, 'key' | 'channel'> {
    const key = this.#hashes.get(address) ?? hashOfKey(address.key ?? '');
    this.#hashes.set(address, key);
    const { driver, guard } = this.#parts;
    const channel = driver.channelOf?.(guard, key) ?? this.#channelPrefix + key.slice(0, 32);
    return { key, channel };
  }

  async #read(
    verb: 'read' | 'watch',
    at: Address,
    keepMs: number,
    timeoutMs: number,
  ): Promise<Copy | Failure> {
    const outcome = await this.#call(verb, at, { ...NO_CHANGE, keepMs }, EMPTY_DOCUMENT, timeoutMs);
    return outcome.kind === 'conflict' ? outcome.current : outcome;
  }

  #call(
    verb: KeyCall['verb'],
    address: Address,
    change: Change,
    written: LockDocument,
    timeoutMs: number,
  ): Promise<Outcome> {
    const { driver, guard } = this.#parts;
    const call = { verb, guard, ...this.#locate(address), ...change };
    return this.#outcomeOf(driver.call(call, timeoutMs), written);
  }

  /** `written` is the document that was sent, which the server doesn't send back. */
  async #outcomeOf(replying: Promise<AnnotateReply>, written: LockDocument): Promise<Outcome> {
    try {
      const reply = await replying;
      if (reply[0] === 'annotated') return present(reply[1], reply[2], parseDocument(reply[3]));
      if (reply[0] === 'written') return present(reply[1], reply[2], written);
      if (reply[0] === 'unbound') return this.#unbound();
      const [, version, uid, text] = reply;
      const current: Copy =
        uid === null || text === null
          ? { kind: 'absent', version: BigInt(version) }
          : present(version, uid, parseDocument(text));
      return { kind: 'conflict', current };
    } catch (error) {
      return this.#parts.failure(error);
    }
  }
}
