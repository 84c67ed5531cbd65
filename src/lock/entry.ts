import type { BoundTo, Mode } from '../protocol/wire.ts';
import type { ShardList } from './shard-list.ts';

export interface PodRef {
  readonly name: string;
  readonly uid?: string | undefined;
}

/** How other sidecars reach one sidecar, and recognise what it says. */
export interface PeerRef {
  /** `IP:PORT`, with an IPv6 address in brackets. */
  readonly address: string;
  /** The public half of a key that the process made at its start. */
  readonly key: string;
  readonly node?: string | undefined;
  /** The process has itself bound the address, so no other process of its pod can while it runs. */
  readonly bound?: boolean | undefined;
}

export interface WitnessRef {
  readonly incarnation: string;
  readonly identity: string;
}

/** The heartbeat that keeps a key's holder alive. */
export interface Attachment {
  /** The name and the uid of the heartbeat's Lease. */
  readonly lease: string;
  readonly uid: string;
  /** The id of the heartbeat's entry there. */
  readonly entry: string;
  /** `D`, which is the lease duration of both the key and the heartbeat. */
  readonly durationMs: number;
}

/** What a renewal may change besides the beat. See `witnessing.ts`. */
export interface LeaseTerms {
  /** How long anyone must see the beat unchanged to remove the entry: `D`, or a long lease `G`. */
  readonly durationMs: number;
  readonly attached?: Attachment | undefined;
  readonly witnessed?:
    | {
        /** `D`, after which witnesses may remove the entry. */
        readonly durationMs: number;
        /** The holder needs the promise of each of these, and each may remove it. */
        readonly witnesses: readonly WitnessRef[];
        /** The holder needs the promises of all of these but one, and it takes two to remove it. */
        readonly quorum?: readonly WitnessRef[] | undefined;
      }
    | undefined;
  /** The lock tolerates outages, but the holder has no witnesses because no waiter answers it. */
  readonly peersUnreachable?: true | undefined;
}

/** Marks an entry as one cluster's part of a request across clusters. See `votes.ts`. */
export interface Vote {
  /** The same in the request's entries in all clusters. */
  readonly id: string;
  /** The token of the whole hold. It is set once the request has had a majority. */
  readonly token?: string | undefined;
  /** The clusters on which the hold can't rely, each with the cause. */
  readonly missing?: Readonly<Record<string, string>> | undefined;
}

/** One request's place in the record. Fields that a later release adds are carried along. */
export interface Entry extends LeaseTerms {
  readonly id: string;
  readonly identity: string;
  /** Random per process, so that two sidecars with one identity stay apart. */
  readonly incarnation: string;
  readonly pod?: PodRef | undefined;
  /** Only on a lock that tolerates outages. */
  readonly peer?: PeerRef | undefined;
  readonly ticket: number;
  /** A counter that rises with every attempt to write this entry. It shows that its owner lives. */
  readonly beat: number;
  /** How long the entry may go without a new beat after its promotion, before it can be removed. */
  readonly graceMs: number;
  readonly mode: Mode;
  readonly priority: number;
  readonly value?: string | undefined;
  /** The entry is a candidacy from `--election` or `PUT`, which no connection ties to its app. */
  readonly standing?: true | undefined;
  /** The entry campaigns in an election. Only people are told. */
  readonly candidate?: true | undefined;
  /** The entry is a guard's, for a program that is meant to keep running. */
  readonly guard?: true | undefined;
  /** The entry is a member of a group. See `shards.ts`. */
  readonly member?: true | undefined;
  /** The member is giving its shards back, and gets no more. */
  readonly draining?: true | undefined;
  /** The entry is a request for a durable hold, or has become one. See `durable.ts`. */
  readonly owner?: string | undefined;
  /** The `owner` of an ordinary request, for people. In `owner`, a durable release would end it. */
  readonly heldFor?: string | undefined;
  /** Unless its app releases, a lock delay follows, of one lease duration if the lock sets none. */
  readonly lockDelay?: true | undefined;
  readonly vote?: Vote | undefined;
  /** When the request was made. Like every stored timestamp, it is only for people to read. */
  readonly requestTime: string;
}

/** An entry that is about to join. It has a ticket only if it is returning to an earlier place. */
export type Applicant = Omit<Entry, 'ticket' | 'requestTime'> & {
  readonly ticket?: number | undefined;
  readonly requestTime?: string | undefined;
};

export interface Durable {
  /** The id that the entry had before it became durable. */
  readonly formerId: string;
  /** How often its owner has asked for it again. */
  readonly asks?: number | undefined;
  readonly boundTo?: BoundTo | undefined;
  /**
   * The owner has asked again, without a uid, since the uid was noted. That may have been for an
   * object that has taken over the name, so the hold must not be freed while one has it.
   */
  readonly uidUnconfirmed?: true | undefined;
}

interface Granted extends Entry {
  /** Grants that one write makes share a token, so only `id` names one holder. */
  readonly token: string;
  readonly acquireTime: string;
  /** Who has revoked it, if its token is another holder's too. See `demands.ts`. */
  readonly revokedBy?: string | undefined;
  /** Why it was revoked, in that person's words. */
  readonly revokeReason?: string | undefined;
  /** The beat with which it was promoted, if that was too old to start with. */
  readonly unstarted?: number | undefined;
  /** The shards that a member had when it began to give them back, for the history. */
  readonly lastShards?: string | undefined;
  /** One of its `quorum` makes no more promises while the entry has this beat. */
  readonly doubt?: { readonly incarnation: string; readonly beat: number } | undefined;
  /** A member's shards, or those that a lock delay holds back. */
  readonly shards?: ShardList | undefined;
  /** For a tombstone, the id of the holder whose permit it shares. */
  readonly of?: string | undefined;
}

/** An app's hold, which its sidecar renews. */
export interface LiveHolder extends Granted {
  readonly kind: 'live' | 'member';
}

/** A hold that no process keeps alive. Its `durationMs` is its TTL. See `durable.ts`. */
export interface DurableHolder extends Granted {
  readonly kind: 'durable';
  readonly owner: string;
  readonly durable: Durable;
}

/** Blocks the lock after a hold that ended without a release. */
export interface LockDelay extends Granted {
  readonly kind: 'delay';
}

/** Keeps a hold's permit taken. It may end at `untilMs`, by the store's own clock. */
export interface MinHold extends Granted {
  readonly kind: 'min-hold';
  readonly minHold: { readonly untilMs?: number | undefined };
}

/** A tombstone only blocks the lock. Nobody owns or renews it. */
export type Tombstone = LockDelay | MinHold;

export type Holder = LiveHolder | DurableHolder | Tombstone;

/** A holder as format 1 stores it: with no `kind`, which follows from its other fields. */
export interface StoredHolder extends Granted {
  readonly tombstone?: true | undefined;
  readonly minHold?: MinHold['minHold'] | undefined;
  readonly durable?: Durable | undefined;
}

function kindOf({ tombstone, minHold, durable, member }: StoredHolder): Holder['kind'] {
  if (minHold) return 'min-hold';
  if (tombstone) return 'delay';
  if (durable) return 'durable';
  return member ? 'member' : 'live';
}

/** Tags `stored` in place. Its fields stay as they are, so it is written back as it was read. */
export function toHolder(stored: StoredHolder): Holder {
  return Object.assign(stored, { kind: kindOf(stored) }) as Holder;
}

/** JSON leaves out a field that is undefined. */
export function toStored(holder: Holder): StoredHolder & { readonly kind: undefined } {
  return { ...holder, kind: undefined };
}

export function isLive(holder: Holder): holder is LiveHolder {
  return holder.kind === 'live' || holder.kind === 'member';
}

export function isDurable(holder: Holder): holder is DurableHolder {
  return holder.kind === 'durable';
}

export function isTombstone(holder: Holder): holder is Tombstone {
  return holder.kind === 'delay' || holder.kind === 'min-hold';
}

/** Whether the holder was promoted, and its app can't have heard of that. */
export function isUnstarted(holder: Holder): boolean {
  if (holder.vote?.token) return false;
  return holder.kind === 'live' && (holder.unstarted === holder.beat || holder.owner !== undefined);
}

/**
 * Stands for the token of a key's first grant: see `first-token.ts`. As a number it is 0, so a writer
 * that doesn't know that token still grants a higher one.
 */
export const PENDING_TOKEN = '00';

/** Returns `token`, unless the reader of the record couldn't work it out. */
export function knownToken(token: string): string | undefined {
  return token === PENDING_TOKEN ? undefined : token;
}

/** Stands for the foreign holder where an entry's id is expected. */
export const FOREIGN = Symbol('foreign holder');
export type HolderId = string | typeof FOREIGN;

/** The lease duration `D` with which a hold began, even if its entry now has a long lease. */
export function shortLeaseMs(terms: LeaseTerms): number {
  return (terms.witnessed ?? terms.attached ?? terms).durationMs;
}

export function witnessesOf({ witnessed }: LeaseTerms): readonly WitnessRef[] {
  return witnessed?.quorum ?? witnessed?.witnesses ?? [];
}
