import {
  type AnnotateCall,
  type AnnotateReply,
  type Driver,
  type Finding,
  type Guard,
  IDLE_STATE,
  type KeyCall,
  type KeyReply,
  type Listener,
  type ListenerEvents,
  SCANNED_RECORDS,
  type ScanCall,
  type ScanReply,
  type SpaceRow,
  Unsupported,
  within,
} from '../driver.ts';
import { demoted, firstReady } from '../endpoints.ts';
import { isKeyHash } from '../stored-key.ts';
import type { Endpoint } from '../url.ts';
import { Continuity } from './continuity.ts';
import {
  type Space,
  higher,
  parseRecord,
  parseSpace,
  plusOne,
  recordsPath,
  spacePath,
  spaceText,
} from './layout.ts';
import { Records } from './records.ts';
import { type Session, pathIn } from './session.ts';
import { Sweeper } from './sweeper.ts';

/** Connecting has a time of its own, so that calls with short timeouts can't keep it from ending. */
const CONNECT_TIMEOUT_MS = 4000;

/** A process that has used the store looks at it this often, so that it can speak for it. */
const FOLLOW = { everyMs: 1000, timeoutMs: 3000 } as const;

/** The driver for stores that commit on a majority and offer compare-and-swap: etcd and ZooKeeper. */
export class QuorumDriver implements Driver {
  readonly #connect: (endpoint: Endpoint) => Session;
  readonly #continuity = new Continuity();
  readonly #sweeper = new Sweeper();
  readonly #closing = new AbortController();
  readonly #listeners = new Set<ListenerEvents['onError']>();
  #endpoints: readonly Endpoint[];
  #records: Promise<Records> | undefined;
  #session: Session | undefined;
  #following: NodeJS.Timeout | undefined;

  constructor(endpoints: readonly Endpoint[], connect: (endpoint: Endpoint) => Session) {
    this.#endpoints = endpoints;
    this.#connect = connect;
  }

  identify(space: string, id: string, timeoutMs: number): Promise<SpaceRow> {
    const fresh = { id, pin: '0', run: '', base: '0', floor: '0' };
    return this.#changeSpace(space, timeoutMs, (stored) => (stored ? undefined : fresh));
  }

  activate({ space, id, run, pin }: Guard, floor: string, timeoutMs: number): Promise<SpaceRow> {
    return this.#changeSpace(space, timeoutMs, (stored, currentRun) => {
      if (stored?.id !== id || currentRun !== run || BigInt(pin) <= BigInt(stored.pin)) {
        return undefined;
      }
      const base = plusOne(higher(floor, stored.floor));
      return { id, pin, run, base, floor: base };
    });
  }

  call(call: KeyCall, timeoutMs: number): Promise<KeyReply> {
    return this.#use(timeoutMs, async (records) => {
      const reply = await records.call(call);
      if (call.verb === 'create' && reply[0] === 'written') {
        this.#sweeper.start(records.session, call.guard.space);
      }
      return reply;
    });
  }

  annotate(call: AnnotateCall, timeoutMs: number): Promise<AnnotateReply> {
    return this.#use(timeoutMs, (records) => records.annotate(call));
  }

  async scan({ guard, cursor, limit }: ScanCall, timeoutMs: number): Promise<ScanReply> {
    if (cursor !== undefined && !isKeyHash(cursor)) return { kind: 'bad-cursor' };
    return this.#use(timeoutMs, async (link) => {
      const [space] = await link.session.read([spacePath(guard.space)]);
      if (!link.serves(space && parseSpace(space), guard)) return { kind: 'unbound' };
      const page = await link.session.list(recordsPath(guard.space), cursor ?? '', SCANNED_RECORDS);
      const inUse = page.entries
        .map(([keyHash, entry]) => [keyHash, parseRecord(entry)] as const)
        .map(([keyHash, { uid, document }]) => [keyHash, uid, document] as const)
        .filter(([, , document]) => !document.includes(IDLE_STATE));
      const records = inUse.slice(0, limit);
      const next = inUse.length > limit ? records.at(-1)?.[0] : page.next;
      return { kind: 'records', records, next };
    });
  }

  channelOf({ space, pin }: Guard, key: string): string {
    return `${pin} ${pathIn(recordsPath(space), key)}`;
  }

  /** Watches share the session of the calls, whose run is confirmed, and they end with it. */
  listener({ onMessage, onError }: ListenerEvents): Listener {
    const stops = new Map<string, () => void>();
    let closed = false;
    const opening = this.#open();
    const listeners = this.#listeners.add(onError);
    opening.catch(() => undefined);
    const unsubscribe = (channel: string): void => {
      stops.get(channel)?.();
      stops.delete(channel);
    };
    return {
      connect: () => opening,
      async subscribe(channel) {
        if (stops.has(channel)) return;
        const [pin, path = ''] = channel.split(' ');
        const records = await opening;
        const stop = await records.session.watch(path, (entry) => {
          const record = entry && parseRecord(entry);
          if (!record || record.pin !== pin) return onMessage(channel, '');
          records.heard(path, record);
          onMessage(channel, `${record.version} ${record.uid} ${record.document}`);
        });
        if (closed) stop();
        else stops.set(channel, stop);
      },
      unsubscribe: (channel) => Promise.resolve(unsubscribe(channel)),
      // `#follow` already tests the session.
      ping: () => Promise.resolve(),
      close() {
        closed = true;
        listeners.delete(onError);
        for (const channel of stops.keys()) unsubscribe(channel);
      },
    };
  }

  async inspect(timeoutMs: number): Promise<{ product: string; risks: Finding[] }> {
    const session = await this.#dial();
    return within(timeoutMs, session.inspect()).finally(() => session.close());
  }

  isRefusal(error: unknown): boolean {
    return error instanceof Unsupported;
  }

  close(): void {
    this.#closing.abort(new Error('it is closed'));
    clearTimeout(this.#following);
    this.#session?.close();
  }

  /** Applies `change` to a space until it has nothing left to do. */
  #changeSpace(
    space: string,
    timeoutMs: number,
    change: (stored: Space | undefined, run: string) => Space | undefined,
  ): Promise<SpaceRow> {
    const path = spacePath(space);
    return this.#use(timeoutMs, async ({ session }) => {
      for (;;) {
        const [entry] = await session.read([path]);
        const run = await this.#continuity.confirm(session, false);
        const stored = entry && parseSpace(entry);
        const next = change(stored, run);
        if (!next)
          return { id: stored?.id ?? '', run, pin: stored?.pin ?? '0', pinRun: stored?.run ?? '' };
        await session.commit({ path, stamp: entry?.stamp, value: spaceText(next) });
      }
    });
  }

  /** Any failure but a refusal ends the session: its member may be dead, or cut off. */
  async #use<T>(timeoutMs: number, work: (records: Records) => Promise<T>): Promise<T> {
    let session: Session | undefined;
    let ended = false;
    const startedAt = performance.now();
    const start = (records: Records): Promise<T> => {
      if (ended) throw new Error('it did not answer in time');
      // A call that has spent its time on connecting says nothing against the new session.
      if (performance.now() - startedAt < timeoutMs / 2) session = records.session;
      return work(records);
    };
    try {
      return await within(timeoutMs, this.#open().then(start));
    } catch (error) {
      if (session && !this.isRefusal(error)) this.#drop(session);
      throw error;
    } finally {
      ended = true;
    }
  }

  #dial(): Promise<Session> {
    const signal = AbortSignal.any([this.#closing.signal, AbortSignal.timeout(CONNECT_TIMEOUT_MS)]);
    return firstReady(this.#endpoints, this.#connect, signal);
  }

  #open(): Promise<Records> {
    if (this.#records) return this.#records;
    const opening = this.#dial().then(async (session) => {
      this.#session = session;
      void session.ended.then(() => this.#drop(session));
      try {
        this.#closing.signal.throwIfAborted();
        await within(CONNECT_TIMEOUT_MS, this.#continuity.confirm(session, true));
      } catch (error) {
        this.#drop(session);
        throw error;
      }
      if (!this.#following) this.#follow();
      return new Records(session, this.#continuity);
    });
    opening.catch(() => {
      if (this.#records === opening) this.#records = undefined;
    });
    return (this.#records = opening);
  }

  #drop(session: Session): void {
    session.close();
    if (session !== this.#session) return;
    this.#session = undefined;
    this.#records = undefined;
    this.#endpoints = demoted(this.#endpoints, session.endpoint);
    const listeners = [...this.#listeners];
    void session.ended.then((cause) => listeners.forEach((onError) => onError(cause)));
  }

  #follow(): void {
    if (this.#closing.signal.aborted) return;
    const again = (): void => this.#follow();
    const look = ({ session }: Records): Promise<string> =>
      this.#continuity.confirm(session, false);
    const follow = (): void => void this.#use(FOLLOW.timeoutMs, look).then(again, again);
    this.#following = setTimeout(follow, FOLLOW.everyMs).unref();
  }
}
