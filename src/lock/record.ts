import type { Data, DataPatch, Policy } from '../protocol/wire.ts';
import type { LeaseSpec } from './document.ts';
import type { Applicant, Entry, Holder, LeaseTerms, Vote } from './entry.ts';
import type { Account, Ending } from './history.ts';
import type { MemberChange } from './shard-list.ts';
import type { Membership } from './votes.ts';

export const FORMAT_VERSION = 1;

/** The format of a lock across clusters. A release that would grant it in one cluster can't read it. */
export const CLUSTERS_FORMAT_VERSION = 2;

export const RECORD_LIMITS = {
  /** Every write sends the whole record to every watcher, so a larger record is a slower lock. */
  holders: 128,
  waiters: 128,
  /** A Lease's annotations hold 256 KiB in all. */
  bytes: 200 * 1024,
} as const;

export interface LockState {
  readonly format: number;
  readonly lastToken: string;
  readonly lastTicket: number;
  /** The identity that was granted last, after which `RoundRobin` continues. */
  readonly lastIdentity?: string | undefined;
  /** How many grants there were. Unlike `spec.leaseTransitions`, it doesn't wrap. */
  readonly transitions: number;
  readonly holders: readonly Holder[];
  readonly waiters: readonly Entry[];
  /** How many shards the group has. The lists of the holders are of this many. */
  readonly shards?: number | undefined;
  /** How often an owner has released. It makes each such release change the record. */
  readonly releases?: number | undefined;
  /** The last entries that their owner's release took out, and that must not join again. */
  readonly withdrawn?: readonly string[] | undefined;
  /** Of a lock across clusters: the Leases that count, and the highest token that was written here. */
  readonly members?: Membership | undefined;
  readonly sharedToken?: string | undefined;
}

export const EMPTY_STATE: LockState = {
  format: FORMAT_VERSION,
  lastToken: '0',
  lastTicket: 0,
  transitions: 0,
  holders: [],
  waiters: [],
};

/**
 * A holder that Leasehold didn't grant: client-go or a person set `spec.holderIdentity` to somebody
 * who isn't in the state.
 */
export interface ForeignHolder {
  readonly identity: string;
  /** The whole `spec` as text, so that any change of it counts as a renewal. */
  readonly beat: string;
  readonly durationMs: number;
}

export interface Renewal {
  readonly id: string;
  readonly beat: number;
  /** The token of the hold that is renewed. An entry that has yet to start has none. */
  readonly token?: string | undefined;
  /** All the changes of data that the record has yet to show, in order. */
  readonly data: DataPatch[];
  readonly terms?: LeaseTerms | undefined;
  /** A minimum hold of this length starts with the renewal. */
  readonly minHoldMs?: number | undefined;
  readonly vote?: Vote | undefined;
  readonly member?: MemberChange | undefined;
}

export interface Release {
  readonly id: string;
  /** The hold ended without the app's release, so the lock delay applies. */
  readonly abandoned: boolean;
  /** For the history. An entry that never became an app's hold has none. */
  readonly ending?: Ending | undefined;
  readonly account?: Pick<Account, 'fromMs' | 'toMs' | 'exitCode'> | undefined;
  /** No app was told of the hold, so its job is still to be done, and its minimum hold goes too. */
  readonly unused?: true | undefined;
  /** What became of some of a member's shards before it ended. */
  readonly member?: MemberChange | undefined;
}

export interface Join {
  readonly entry: Applicant;
  readonly mayQueue: boolean;
}

/** What a sidecar that keeps losing races has left for the next writer. See `carried.ts`. */
export interface CarriedChanges {
  readonly releases: Release[];
  readonly renewals: Renewal[];
  readonly joins: Join[];
  /** It has a write that nobody can carry, and asks the others to hold theirs back for this long. */
  readonly pauseMs?: number | undefined;
}

export interface LockRecord {
  readonly state: LockState;
  readonly policy: Policy;
  /** The policy came from a DistributedLock. */
  readonly declared: boolean;
  readonly deleting: boolean;
  readonly data: Data;
  readonly spec: LeaseSpec;
  readonly foreign: ForeignHolder | undefined;
  readonly revokedTokens: readonly string[];
  /** These two are kept as they are stored. `history.ts` reads and writes them. */
  readonly revokedBy: string;
  readonly history: string;
  readonly successor: string | undefined;
  /** A token that `state` has, and for which the stored record has only a placeholder. */
  readonly unstoredToken?: string;
  /** The carried changes, by the incarnation of the sidecar that left them. */
  readonly carried: ReadonlyMap<string, CarriedChanges>;
}

export const NOTHING_CARRIED: LockRecord['carried'] = new Map();

/** The format in which the record is written. */
export function formatOf({ policy, state }: LockRecord): number {
  return policy.clusters ? CLUSTERS_FORMAT_VERSION : state.format;
}

export function isHeld(record: LockRecord): boolean {
  return record.foreign !== undefined || record.state.holders.length > 0;
}

export function isHeldOrAwaited(record: LockRecord): boolean {
  return isHeld(record) || record.state.waiters.length > 0;
}

/**
 * Whether the record has no holder, waiter or data. It can then be deleted, provided that its
 * version has reached its last token.
 */
export function isIdle(record: LockRecord): boolean {
  return !isHeldOrAwaited(record) && Object.keys(record.data).length === 0;
}

export function mayGrant(record: LockRecord): boolean {
  return !record.deleting && !record.policy.suspend && record.foreign === undefined;
}
