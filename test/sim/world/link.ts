import { addressId } from '../../../src/engine/store.ts';
import type {
  Address,
  CallOptions,
  Copy,
  Failure,
  Present,
  Store,
  Watch,
} from '../../../src/engine/store.ts';
import type { LockDocument } from '../../../src/lock/document.ts';
import type { Host } from './host.ts';
import { ADMIN, type Author, type Server } from './server.ts';

/** What may go wrong with one call. */
export const MISHAPS = [
  'delayed request',
  'delayed reply',
  'lost request',
  'lost reply',
  'late landing',
  'server error',
  'forbidden',
] as const;
export type Mishap = (typeof MISHAPS)[number];

const TIMED_OUT: Failure = { kind: 'failed', code: 'unavailable', detail: 'timed out' };
const FAILED: Failure = { kind: 'failed', code: 'unavailable', detail: 'a server error' };
const FORBIDDEN: Failure = { kind: 'failed', code: 'forbidden', detail: 'a rule is missing' };

interface Stream {
  /** Nothing gets through until then. It then starts again from the current copy. */
  silentUntil: number;
  arrivesAt: number;
  readonly list: () => void;
}

/** One process's way to one server: the `Store` that production code is given, faults included. */
export class Link implements Store {
  readonly host: Host;
  readonly server: Server;
  /** The longest that an undisturbed message takes. */
  latencyMs = 4;
  /** The longest that a delayed one takes. */
  delayMs = 3000;
  /** Decides the fate of each call. */
  mishap: ((verb: string, address: Address) => Mishap | undefined) | undefined;
  /** Every undisturbed message takes at least this long. */
  distanceMs = 0;
  reorderUntil = -Infinity;
  /** Until then, somebody else nearly always changes the record just before a write arrives. */
  outracedUntil = -Infinity;
  mayPatch = true;
  /** Its watches can tell how far they have got, as one watch of a whole namespace can. */
  sharesWatches = false;
  calls = 0;
  onCall: (() => void) | undefined;
  /** Told of each copy that reaches the process, and from when it was asked for. */
  onCopy: ((address: Address, copy: Copy, askedAt: number) => void) | undefined;
  readonly streams = new Set<Stream>();
  readonly #kind: Author['kind'];
  #cutUntil = -Infinity;

  constructor(host: Host, server: Server, kind: Author['kind'] = 'sidecar') {
    this.host = host;
    this.server = server;
    this.#kind = kind;
  }

  read(address: Address, options: CallOptions) {
    return this.call('read', address, options, () => this.server.read(address));
  }

  create(address: Address, options: CallOptions, document?: LockDocument) {
    return this.call('create', address, options, (by) => this.server.create(address, by, document));
  }

  write(address: Address, base: Present, document: LockDocument, options: CallOptions) {
    return this.call('write', address, options, (by) => {
      const { now, dice } = this.host.timeline;
      if (now < this.outracedUntil && dice.chance(0.9)) {
        this.server.patch(address, base.uid, { rival: String(now) }, ADMIN);
      }
      return this.server.write(address, base, document, by);
    });
  }

  annotate(
    address: Address,
    base: Present,
    { name, text }: { name: string; text: string },
    options: CallOptions,
  ) {
    return this.call('patch', address, options, (by) => {
      if (!this.mayPatch) return FORBIDDEN;
      this.host.timeline.count('outcome: changes were left to be carried');
      return this.server.patch(address, base.uid, { [name]: text }, by);
    });
  }

  /** The server's clock is true time, in whole seconds. */
  time() {
    const earliestMs = 1000 * Math.floor(this.host.timeline.now / 1000);
    return { earliestMs, latestMs: earliestMs + 1000 };
  }

  watch(address: Address, onCopy: (copy: Copy) => void): Watch {
    const { host, server } = this;
    const { timeline } = host;
    let reported = -1n;
    let upTo: bigint | undefined;
    const send = (copy: Copy) => {
      const { now, dice } = timeline;
      if (now < stream.silentUntil) return;
      stream.arrivesAt = Math.max(stream.arrivesAt, now + this.#latency());
      const reordered = now < this.reorderUntil && dice.chance(0.6);
      if (reordered) timeline.count('fault: reordered watch');
      host.after(stream.arrivesAt - now + (reordered ? dice.between(0, this.delayMs) : 0), () => {
        if (!this.streams.has(stream)) return;
        timeline.trace?.(host.name, `sees ${addressId(address)} v${copy.version}`);
        this.onCopy?.(address, copy, timeline.now);
        if (copy.version > reported) reported = copy.version;
        onCopy(copy);
      });
    };
    const stream: Stream = { silentUntil: 0, arrivesAt: 0, list: () => send(server.read(address)) };
    this.streams.add(stream);
    this.#silence(stream, Math.max(this.#cutUntil - timeline.now, this.#latency()));
    const unsubscribe = server.subscribe(address, send);
    return {
      close: () => {
        this.streams.delete(stream);
        unsubscribe();
      },
      upTo: () => {
        const isLive = this.sharesWatches && timeline.now >= stream.silentUntil;
        // The version of a record that is absent is the server's own.
        const isCurrent = isLive && reported >= server.read(address).version;
        if (isCurrent) upTo = server.read({ name: '' }).version;
        return upTo;
      },
    };
  }

  /** Nothing passes, either way. */
  partition(durationMs: number): void {
    this.#cutUntil = Math.max(this.#cutUntil, this.host.timeline.now + durationMs);
    this.silenceWatches(durationMs);
  }

  /** The watches that are open miss all changes for so long. New ones work. */
  silenceWatches(durationMs: number): void {
    for (const stream of this.streams) this.#silence(stream, durationMs);
  }

  call<T extends { kind: string }>(
    verb: string,
    address: Address,
    { timeoutMs }: CallOptions,
    perform: (author: Author) => T,
  ): Promise<T | Failure> {
    const { host } = this;
    const { timeline } = host;
    const { dice, now: sentAt } = timeline;
    const patienceMs = timeoutMs / host.rate;
    const mishap = sentAt < this.#cutUntil ? 'lost request' : this.mishap?.(verb, address);
    const delay = (kind: Mishap) => (mishap === kind ? dice.between(0, this.delayMs) : 0);
    const late = mishap === 'late landing' ? patienceMs + delay('late landing') : 0;
    const thereMs = this.#latency() + delay('delayed request') + late;
    const backMs = this.#latency() + delay('delayed reply');
    const lost = mishap === 'lost request' || mishap === 'lost reply';
    const answered = !lost && thereMs + backMs < patienceMs;
    this.calls += 1;
    this.onCall?.();
    if (mishap) timeline.count(`fault: ${mishap}`);
    timeline.trace?.(host.name, `${verb} ${addressId(address)}${mishap ? ` (${mishap})` : ''}`);

    return new Promise((resolve) => {
      const deliver = (reply: T | Failure) => {
        // After a pause, the timeout and the reply race.
        const result = timeline.now > sentAt + patienceMs && dice.chance(0.3) ? TIMED_OUT : reply;
        const copy = result as unknown as Copy;
        const outcome = 'detail' in result ? result.detail : result.kind;
        timeline.trace?.(host.name, `${verb} ${addressId(address)}: ${outcome}${versionOf(copy)}`);
        const shown = (result as { current?: Copy }).current ?? copy;
        if (shown.version !== undefined) this.onCopy?.(address, shown, sentAt);
        resolve(result);
      };
      if (!answered) host.after(patienceMs, () => deliver(TIMED_OUT));
      if (mishap === 'lost request') return;
      timeline.after(thereMs, () => {
        const author = { name: host.name, kind: this.#kind, sentAt };
        let reply: T | Failure = FORBIDDEN;
        if (mishap === 'server error') {
          if (dice.chance(0.3)) perform(author);
          reply = dice.chance(0.3) ? { ...FAILED, retryAfterMs: 1000 } : FAILED;
        } else if (mishap !== 'forbidden') {
          reply = perform(author);
          if (late && /write|patch/.test(verb) && reply.kind === 'present') {
            timeline.count(`outcome: a ${verb} landed after its timeout`);
          }
        }
        if (answered) host.after(backMs, () => deliver(reply));
      });
    });
  }

  #latency(): number {
    return this.distanceMs + this.host.timeline.dice.between(this.latencyMs / 8, this.latencyMs);
  }

  #silence(stream: Stream, durationMs: number): void {
    const { timeline } = this.host;
    stream.silentUntil = Math.max(stream.silentUntil, timeline.now + durationMs);
    if (durationMs < Infinity) timeline.after(durationMs, stream.list);
  }
}

function versionOf({ version }: Copy): string {
  return version === undefined ? '' : ` v${version}`;
}
