import { byteLength } from '../protocol/limits.ts';
import type { Data, Mode } from '../protocol/wire.ts';
import { mirror } from './mirror.ts';
import { type Queue, fits, nextWaiter } from './order.ts';
import {
  type Entry,
  type ForeignHolder,
  type Holder,
  type LockRecord,
  RECORD_LIMITS,
} from './record.ts';
import { FOREIGN, type HolderId } from './sightings.ts';

export interface WriteContext {
  /** The version that this write replaces. */
  readonly version: bigint;
  readonly wallMs: number;
  readonly random: () => number;
  readonly newId: () => string;
}

/** An entry that asks for a place. It brings a ticket only if it had one before. */
export type Applicant = Omit<Entry, 'ticket' | 'requestTime'> & {
  readonly ticket?: number | undefined;
  readonly requestTime?: string | undefined;
};

/** Shown as the holder during a lock delay. No pod can have this name. */
export const TOMBSTONE_IDENTITY = 'leasehold.dev/lock-delay';

/** Leaves room for the data, and for the token and time that each promotion adds. */
const ENTRY_BYTES = RECORD_LIMITS.bytes - 24 * 1024;
/** With no more entries than this, the largest possible ones stay within `ENTRY_BYTES`. */
const SURELY_SMALL_ENTRIES = 32;

/** The changes of one compare-and-swap, gathered in memory. `base` is left as it is. */
export class Draft implements Queue {
  readonly policy: LockRecord['policy'];
  holders: Holder[];
  waiters: Entry[];
  lastIdentity: string | undefined;
  successor: string | undefined;
  data: Data;
  /** How many grants the draft makes. */
  grants = 0;

  readonly #base: LockRecord;
  readonly #context: WriteContext;
  #foreign: ForeignHolder | undefined;
  #lastTicket: number;
  #renewed = false;
  #bytes: number | undefined;

  constructor(base: LockRecord, context: WriteContext) {
    this.#base = base;
    this.#context = context;
    this.#foreign = base.foreign;
    this.#lastTicket = base.state.lastTicket;
    this.policy = base.policy;
    this.holders = [...base.state.holders];
    this.waiters = [...base.state.waiters];
    this.lastIdentity = base.state.lastIdentity;
    this.successor = base.successor;
    this.data = base.data;
  }

  /** Takes out an entry that nobody acts on any more. Only its own sidecar can know that. */
  release(id: string): void {
    this.holders = this.holders.filter((holder) => holder.id !== id);
    this.waiters = this.waiters.filter((waiter) => waiter.id !== id);
  }

  /** Takes out a holder that didn't release, once its windows have ended. A lock delay follows. */
  evict(id: HolderId): void {
    if (id === FOREIGN) {
      this.#foreign = undefined;
      this.#bury('exclusive', this.#base.state.lastToken);
      return;
    }
    const holder = this.holders.find((candidate) => candidate.id === id);
    this.release(id);
    if (holder && !holder.tombstone) this.#bury(holder.mode, holder.token);
  }

  renew(id: string, beat: number): void {
    this.holders = this.holders.map((holder) => (holder.id === id ? { ...holder, beat } : holder));
    this.#renewed = true;
  }

  /** Grants to each waiter whose turn it is, for as long as they fit. */
  promote(): void {
    if (this.#base.deleting || this.policy.suspend || this.#foreign) return;
    while (fits(this.holders[0]?.mode ?? 'exclusive', this.holders, this.policy)) {
      const next = nextWaiter(this, this.#context.random);
      if (!next || !fits(next.mode, this.holders, this.policy)) return;
      this.waiters = this.waiters.filter((waiter) => waiter !== next);
      this.holders.push({ ...next, token: this.#token(), acquireTime: this.#time() });
      this.lastIdentity = next.identity;
      this.successor = undefined;
      this.grants += 1;
    }
  }

  /** Call `promote` first. One that may not queue, or finds no room, leaves no trace. */
  join(applicant: Applicant, mayQueue: boolean): 'granted' | 'queued' | 'refused' {
    const entry: Entry = {
      ...applicant,
      ticket: applicant.ticket ?? this.#lastTicket + 1,
      requestTime: applicant.requestTime ?? this.#time(),
    };
    const bytes = this.#bytesWith(entry);
    if (bytes !== undefined && bytes > ENTRY_BYTES) return 'refused';
    this.waiters.push(entry);
    this.promote();
    const queued = this.waiters.at(-1) === entry;
    if (queued && !(mayQueue && this.waiters.length <= RECORD_LIMITS.waiters)) {
      this.waiters.pop();
      return 'refused';
    }
    this.#bytes = bytes;
    this.#lastTicket = Math.max(this.#lastTicket, entry.ticket);
    return queued ? 'queued' : 'granted';
  }

  finish(): LockRecord {
    const base = this.#base;
    const { holders, waiters, grants } = this;
    const activity = { grants, renewed: this.#renewed, wallMs: this.#context.wallMs };
    return {
      ...base,
      state: {
        ...base.state,
        lastToken: grants > 0 ? this.#token() : base.state.lastToken,
        lastTicket: this.#lastTicket,
        lastIdentity: this.lastIdentity,
        transitions: base.state.transitions + grants,
        holders,
        waiters,
      },
      data: this.data,
      spec: this.#foreign ? base.spec : mirror(base.spec, holders, activity),
      foreign: this.#foreign,
      revokedTokens: base.revokedTokens.filter((token) =>
        holders.some((holder) => holder.token === token && !holder.tombstone),
      ),
      successor: this.successor,
    };
  }

  /** The version keeps tokens rising when the record, and its counter, was deleted. */
  #token(): string {
    const counted = BigInt(this.#base.state.lastToken) + 1n;
    return String(counted > this.#context.version ? counted : this.#context.version);
  }

  #time(): string {
    return new Date(this.#context.wallMs).toISOString();
  }

  #bytesWith(entry: Entry): number | undefined {
    if (this.#bytes === undefined) {
      if (this.holders.length + this.waiters.length < SURELY_SMALL_ENTRIES) return undefined;
      this.#bytes = byteLength(JSON.stringify([this.holders, this.waiters]));
    }
    return this.#bytes + byteLength(JSON.stringify(entry));
  }

  #bury(mode: Mode, token: string): void {
    if (this.policy.lockDelaySeconds === 0) return;
    this.holders.push({
      id: this.#context.newId(),
      identity: TOMBSTONE_IDENTITY,
      incarnation: '',
      ticket: 0,
      beat: 0,
      durationMs: 1000 * this.policy.lockDelaySeconds,
      graceMs: 0,
      mode,
      priority: 0,
      requestTime: this.#time(),
      token,
      acquireTime: this.#time(),
      tombstone: true,
    });
    this.#renewed = true;
  }
}

/** What a bystander may do: evict `expired`, and promote. Nothing if that changes nothing. */
export function sweep(
  record: LockRecord,
  expired: readonly HolderId[],
  context: WriteContext,
): LockRecord | undefined {
  const draft = new Draft(record, context);
  for (const id of expired) draft.evict(id);
  draft.promote();
  return expired.length > 0 || draft.grants > 0 ? draft.finish() : undefined;
}
