import { byteLength } from '../protocol/limits.ts';
import type { Data } from '../protocol/wire.ts';
import { whoRevoked } from './demands.ts';
import {
  type Applicant,
  type Entry,
  FOREIGN,
  type Holder,
  type HolderId,
  type LeaseTerms,
  PENDING_TOKEN,
  type StoredHolder,
  isLive,
  isTombstone,
  isUnstarted,
  knownToken,
  toHolder,
} from './entry.ts';
import {
  type Account,
  type Ending,
  type Held,
  revokersOf,
  shortened,
  withPastHold,
  withRevoker,
} from './history.ts';
import { mirror } from './mirror.ts';
import { type Queue, fits, nextWaiter } from './order.ts';
import { type ForeignHolder, type LockRecord, RECORD_LIMITS, formatOf } from './record.ts';
import {
  type MemberChange,
  type ShardList,
  formatRanges,
  formatShards,
  shardsIn,
} from './shard-list.ts';
import { assignShards, isGroupFull, shardCount, withoutShards } from './shards.ts';
import { type StoreTime, lockDelayMs, tooOldToStartMs, windowMs } from './timing.ts';
import { collectorAmong, highestToken, isPartial, tokenOf } from './votes.ts';

export interface WriteContext {
  /** The version that this write replaces. The write that makes a record has none. */
  readonly version: bigint | undefined;
  readonly wallMs: number;
  readonly storeTime?: StoreTime | undefined;
  readonly random: () => number;
  readonly newId: () => string;
  /** For how long the writer has seen the entry with this beat. It serves only the history. */
  readonly silentMs?: ((entry: Entry) => number) | undefined;
}

/** Shown as the holder while a tombstone blocks the lock. No pod can have these names. */
const LOCK_DELAY_IDENTITY = 'leasehold.dev/lock-delay';
const MIN_HOLD_IDENTITY = 'leasehold.dev/min-hold';

/**
 * The most bytes that entries may take. It leaves room for the data, the history, and the token and
 * time that each promotion adds.
 */
const ENTRY_BYTES = RECORD_LIMITS.bytes - 24 * 1024;
/** This many entries always fit in `ENTRY_BYTES`, so a smaller record needn't be measured. */
const SURELY_SMALL_ENTRIES = 20;

/** With the most members, a group's record has room for this many tombstones, and to spare. */
const SHARD_TOMBSTONES = 16;

function rangesOf(holder: Holder | undefined): string | undefined {
  return holder?.shards && shortened(formatRanges(shardsIn(holder.shards).keys()));
}

function mayHaveToken(holder: Holder, token: string): boolean {
  return [token, PENDING_TOKEN].includes(holder.token) || holder.vote?.token === token;
}

/** The changes of one compare-and-swap, gathered in memory. `base` is left as it is. */
export class Transaction implements Queue {
  readonly policy: LockRecord['policy'];
  holders: Holder[];
  waiters: Entry[];
  lastIdentity: string | undefined;
  successor: string | undefined;
  data: Data;
  foreign: ForeignHolder | undefined;
  /** The carried changes that stay in the record after this write. */
  carried: LockRecord['carried'];
  releases: number | undefined;
  withdrawn: readonly string[] | undefined;
  revokedTokens: readonly string[];
  revokedBy: string;
  /** How many grants the transaction makes. */
  grants = 0;

  readonly #base: LockRecord;
  readonly #context: WriteContext;
  #lastTicket: number;
  #history: string;
  #renewed = false;
  #shardCount: number | undefined;
  #grantsShards = false;
  #bytes: number | undefined;
  #timeText: string | undefined;

  constructor(base: LockRecord, context: WriteContext) {
    this.#base = base;
    this.#context = context;
    this.foreign = base.foreign;
    this.#lastTicket = base.state.lastTicket;
    this.policy = base.policy;
    this.holders = [...base.state.holders];
    this.waiters = [...base.state.waiters];
    this.lastIdentity = base.state.lastIdentity;
    this.successor = base.successor;
    this.data = base.data;
    this.carried = base.carried;
    this.releases = base.state.releases;
    this.withdrawn = base.state.withdrawn;
    this.revokedTokens = base.revokedTokens;
    this.revokedBy = base.revokedBy;
    this.#history = base.history;
    this.#shardCount = base.state.shards;
  }

  newId(): string {
    return this.#context.newId();
  }

  /** Whether the record that this write replaces has the entry. */
  had(id: string): boolean {
    const { holders, waiters } = this.#base.state;
    return [...holders, ...waiters].some((entry) => entry.id === id);
  }

  find(id: string): Entry | undefined {
    const hasId = (entry: Entry): boolean => entry.id === id;
    return this.holders.find(hasId) ?? this.waiters.find(hasId);
  }

  /**
   * Removes an entry whose app has stopped acting on it. Only its own sidecar can know that, or a
   * person, who is then named in `account`. With an `ending`, the hold goes into the history.
   */
  release(id: HolderId, ending?: Ending, account: Account = {}): void {
    if (id === FOREIGN) {
      const { acquireTime } = this.#base.spec;
      const identity = this.foreign?.identity;
      if (ending && identity) this.#remember({ identity, acquireTime }, ending, account);
      this.foreign = undefined;
      return;
    }
    const ended = ending && this.holders.find((holder) => holder.id === id);
    if (ended && !isTombstone(ended) && !isPartial(ended))
      this.#rememberHolder(ended, ending, account);
    this.holders = this.holders.filter((holder) => holder.id !== id);
    this.waiters = this.waiters.filter((waiter) => waiter.id !== id);
  }

  /** Takes out a holder that didn't release, once its windows have ended. A lock delay follows. */
  evict(id: HolderId, ending: Ending = 'expired', account?: Account): void {
    const holder = this.holders.find((candidate) => candidate.id === id);
    const wasHeld = !holder || !isUnstarted(holder);
    this.release(id, wasHeld ? ending : undefined, account ?? { toMs: this.#lapsedMs(holder) });
    if (id === FOREIGN) this.#delay({ mode: 'exclusive', token: this.#base.state.lastToken });
    else if (holder?.kind === 'member') this.#delayShards(holder, holder.shards);
    else if (holder && !isTombstone(holder)) this.#delay(holder);
  }

  /** Asks one holder to yield, and no other that has its token. */
  revoke({ id, token }: Holder, by: string, reason?: string): void {
    if (reason && this.#hasRoomFor(reason)) this.amend(id, { revokeReason: reason });
    if (this.holders.some((other) => isLive(other) && other.token === token && other.id !== id)) {
      this.amend(id, { revokedBy: by });
    } else {
      this.revokedTokens = [...this.revokedTokens, token];
      if (by) this.revokedBy = withRevoker(this.revokedBy, [token], by);
    }
  }

  /** Applies what a member's own sidecar has decided. Nobody else takes a shard from an entry. */
  changeMember(id: string, change: MemberChange): void {
    const holder = this.holders.find((candidate) => candidate.id === id);
    if (holder?.kind !== 'member') return;
    const { kept, delayed } = withoutShards(holder.shards, change);
    if (change.draining && !holder.draining) this.amend(id, { lastShards: rangesOf(holder) });
    this.amend(id, { shards: kept, draining: holder.draining ?? change.draining });
    this.#delayShards(holder, delayed);
  }

  /**
   * Gives a group's free shards to its members, and returns the ids of those who gain some. It must
   * come after every other change, and `finish` does it if the caller hasn't.
   */
  assignShards(): string[] {
    const { shards: wanted } = this.policy;
    if (wanted === undefined && this.#shardCount === undefined) return [];
    this.#shardCount = shardCount(this.holders, this.#shardCount, wanted) || undefined;
    if (!wanted || this.#shardCount !== wanted || !this.#mayGrant) return [];
    const lists = assignShards(this.holders, wanted, this.#token());
    for (const [id, shards] of lists) this.amend(id, { shards });
    this.#grantsShards ||= lists.size > 0;
    return [...lists.keys()];
  }

  /**
   * Keeps a holder's permit from others for `durationMs` from now, however its hold ends. The
   * tombstone guards no window, so it may end by the store's clock, with nobody watching.
   */
  startMinHold(id: string, durationMs: number): void {
    const holder = this.holders.find((candidate) => candidate.id === id);
    if (!holder) return;
    const earlier = this.holders.find(({ kind, of }) => kind === 'min-hold' && of === id);
    const longestMs = Math.max(durationMs, earlier?.durationMs ?? 0);
    const latestMs = this.#context.storeTime?.latestMs;
    if (earlier) this.release(earlier.id);
    this.#addTombstone(holder, {
      identity: MIN_HOLD_IDENTITY,
      durationMs: longestMs,
      minHold: { untilMs: latestMs === undefined ? undefined : Math.ceil(latestMs + longestMs) },
      of: id,
    });
  }

  /** Puts `holder` in the place of the holder `id`. To client-go, that is a renewal. */
  replace(id: string, holder: Holder): void {
    this.holders = this.holders.map((entry) => (entry.id === id ? holder : entry));
    this.#renewed = true;
  }

  /**
   * Sets an entry's beat. Only a holder takes new `terms`: a waiter keeps its short lease duration,
   * so that a dead one never blocks the lock for long.
   */
  renew(id: string, beat: number, terms?: LeaseTerms): void {
    const { durationMs, attached, witnessed, peersUnreachable } = terms ?? {};
    const isHolder = this.holders.some((holder) => holder.id === id);
    this.amend(id, {
      beat,
      ...(isHolder && durationMs && { durationMs, attached, witnessed, peersUnreachable }),
      doubt: undefined,
    });
    this.#renewed = true;
  }

  /** A promoted entry renews before its app is told, so its hold begins now, and not earlier. */
  restart(id: string): void {
    this.amend(id, { acquireTime: this.#time(), unstarted: undefined });
  }

  amend(id: string, fields: Partial<StoredHolder>): void {
    const amended = <T extends Entry>(entry: T): T =>
      entry.id === id ? { ...entry, ...fields } : entry;
    this.holders = this.holders.map(amended);
    this.waiters = this.waiters.map(amended);
  }

  /** Grants to each waiter whose turn it is, for as long as they fit. */
  promote(): void {
    // One that waited from before the lock had shards would keep every new member waiting.
    if (this.policy.shards !== undefined)
      this.waiters = this.waiters.filter(({ member }) => member);
    if (this.policy.clusters) this.#grantCollector();
    if (!this.#mayGrant) return;
    while (fits(this.holders[0]?.mode ?? 'exclusive', this.holders, this.policy)) {
      const next = nextWaiter(this, this.#context.random);
      if (!next || !fits(next.mode, this.holders, this.policy)) return;
      this.#grant(next);
    }
  }

  /**
   * Adds an entry, and grants it if it can. Call `promote` first. An applicant that may not queue,
   * or for which the record has no room, is refused and leaves no trace.
   */
  join(applicant: Applicant, mayQueue: boolean): 'granted' | 'queued' | 'refused' {
    const entry: Entry = {
      ...applicant,
      ticket: applicant.ticket ?? this.#lastTicket + 1,
      requestTime: applicant.requestTime ?? this.#time(),
    };
    if (entry.member ? isGroupFull(this.holders, this.waiters) : this.policy.shards)
      return 'refused';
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
    this.assignShards();
    const base = this.#base;
    const { holders, waiters, grants } = this;
    const activity = { grants, renewed: this.#renewed, time: () => this.#time() };
    const revokedTokens = this.revokedTokens.filter((token) =>
      holders.some((holder) => mayHaveToken(holder, token) && !isTombstone(holder)),
    );
    return {
      ...base,
      state: {
        ...base.state,
        format: formatOf(base),
        lastToken: grants > 0 || this.#grantsShards ? this.#token() : base.state.lastToken,
        lastTicket: this.#lastTicket,
        lastIdentity: this.lastIdentity,
        transitions: base.state.transitions + grants,
        holders,
        waiters,
        shards: this.#shardCount,
        releases: this.releases,
        withdrawn: this.withdrawn,
        sharedToken: base.state.sharedToken && this.#sharedToken(),
      },
      data: this.data,
      spec: this.foreign ? base.spec : mirror(base.spec, holders, activity),
      foreign: this.foreign,
      revokedTokens,
      revokedBy: revokersOf(this.revokedBy, revokedTokens),
      history: this.#history,
      successor: this.successor,
      carried: this.carried,
    };
  }

  get #mayGrant(): boolean {
    return !this.#base.deleting && !this.policy.suspend && !this.foreign;
  }

  #grant(next: Entry): void {
    this.waiters = this.waiters.filter((waiter) => waiter !== next);
    const isStale = (this.#context.silentMs?.(next) ?? 0) > tooOldToStartMs(next.durationMs);
    const unstarted = isStale ? next.beat : undefined;
    this.holders.push(
      toHolder({ ...next, token: this.#token(), acquireTime: this.#time(), unstarted }),
    );
    this.lastIdentity = next.identity;
    this.successor = undefined;
    this.grants += 1;
  }

  /**
   * A hold that stands in other clusters is no new grant, so neither `suspend` nor the pauses of
   * earlier holds keep it from this cluster's vote. Its own minimum hold stays.
   */
  #grantCollector(): void {
    const collector = collectorAmong(this.waiters);
    const token = collector?.vote?.token;
    if (!collector || !token || this.#base.deleting || this.foreign) return;
    if (!this.holders.every((one) => isTombstone(one) && BigInt(one.token) <= BigInt(token)))
      return;
    this.holders = this.holders
      .filter((one) => one.kind === 'min-hold' && one.token === token)
      .map((minHold) => ({ ...minHold, of: collector.id }));
    this.#grant(collector);
  }

  #sharedToken(): string {
    const written = this.holders.map(({ vote }) => vote?.token);
    return String(highestToken([this.#base.state.sharedToken, ...written]));
  }

  /**
   * The token of this write's grants. It is at least the record's version, which keeps tokens
   * rising even after the record was deleted along with `lastToken`.
   */
  #token(): string {
    const { version } = this.#context;
    if (version === undefined) return PENDING_TOKEN;
    const counted = BigInt(this.#base.state.lastToken) + 1n;
    return String(counted > version ? counted : version);
  }

  #time(): string {
    return (this.#timeText ??= new Date(this.#context.wallMs).toISOString());
  }

  #bytesWith(entry: Entry): number | undefined {
    if (this.#bytes === undefined) {
      if (this.holders.length + this.waiters.length < SURELY_SMALL_ENTRIES) return undefined;
      this.#bytes = byteLength(JSON.stringify([this.holders, this.waiters]));
    }
    return this.#bytes + byteLength(JSON.stringify(entry));
  }

  #hasRoomFor(text: string): boolean {
    return byteLength(JSON.stringify([this.holders, this.waiters, text])) <= ENTRY_BYTES;
  }

  /** By when the last window of a holder that has gone silent had ended, by the wall clock. */
  #lapsedMs(holder: Holder | undefined): number | undefined {
    if (!holder || !isLive(holder)) return undefined;
    const { wallMs, silentMs } = this.#context;
    const renewedMs = Math.min(
      wallMs - (silentMs?.(holder) ?? 0),
      // A heartbeat renews its keys with no write to their records.
      (!holder.attached && Date.parse(this.#base.spec.renewTime ?? '')) || Infinity,
    );
    const grantedMs = Date.parse(holder.acquireTime) || -Infinity;
    const { durationMs } = holder.attached ?? holder;
    return Math.min(wallMs, Math.max(grantedMs, renewedMs + windowMs(durationMs)));
  }

  #rememberHolder(holder: Holder, ending: Ending, account: Account): void {
    const { id, identity, owner = holder.heldFor } = holder;
    const token = knownToken(tokenOf(holder));
    const acquireTime = isUnstarted(holder) ? undefined : holder.acquireTime;
    const stored = holder.member && this.#base.state.holders.find((one) => one.id === id);
    const shards = holder.lastShards ?? rangesOf(stored);
    this.#remember({ identity, owner, token, acquireTime, shards }, ending, {
      ...account,
      by: account.by ?? whoRevoked(this, holder),
      reason: account.reason ?? holder.revokeReason,
    });
  }

  #remember(held: Held, ending: Ending, account: Account): void {
    const { wallMs } = this.#context;
    this.#history = withPastHold(this.#history, held, { ...account, wallMs, ending });
  }

  #delay(ended: Pick<Holder, 'mode' | 'token'> & Partial<Entry>): void {
    const durationMs = lockDelayMs(this.policy, ended);
    if (durationMs === 0 || isPartial(ended)) return;
    this.#addTombstone(ended, {
      identity: LOCK_DELAY_IDENTITY,
      durationMs,
      of: this.holders.find(({ of }) => of === ended.id)?.of,
    });
  }

  /** Past the limit, the newest tombstone is taken into this one, which only lengthens its delay. */
  #delayShards(member: Holder, shards: ShardList | undefined): void {
    if (!shards || this.policy.lockDelaySeconds === 0) return;
    const earlier = this.holders.filter((holder) => holder.kind === 'delay' && holder.shards);
    const merged = earlier.length >= SHARD_TOMBSTONES ? earlier.at(-1) : undefined;
    if (merged) this.release(merged.id);
    this.#addTombstone(member, {
      identity: LOCK_DELAY_IDENTITY,
      durationMs: Math.max(1000 * this.policy.lockDelaySeconds, merged?.durationMs ?? 0),
      shards: formatShards([...shardsIn(merged?.shards), ...shardsIn(shards)]),
    });
  }

  #addTombstone(
    ended: Pick<Holder, 'mode' | 'token' | 'vote'>,
    fields: Pick<StoredHolder, 'identity' | 'durationMs' | 'minHold' | 'of' | 'shards'>,
  ): void {
    this.holders.push(
      toHolder({
        id: this.#context.newId(),
        ...fields,
        incarnation: '',
        ticket: 0,
        beat: 0,
        graceMs: 0,
        mode: ended.mode,
        priority: 0,
        requestTime: this.#time(),
        token: tokenOf(ended),
        acquireTime: this.#time(),
        tombstone: true,
      }),
    );
    this.#renewed = true;
  }
}
