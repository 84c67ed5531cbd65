import type { Data, Mode, Policy } from '../protocol/wire.ts';
import type { LeaseSpec } from './document.ts';

export const FORMAT_VERSION = 1;

export const RECORD_LIMITS = {
  /** Every write carries the whole record to every watcher, so its size is the lock's speed. */
  holders: 128,
  waiters: 128,
  /** A Lease's annotations hold 256 KiB in all. */
  bytes: 200 * 1024,
} as const;

export interface PodRef {
  readonly name: string;
  readonly uid?: string | undefined;
}

/** One request's place in the record. Fields that a later release adds are carried along. */
export interface Entry {
  readonly id: string;
  readonly identity: string;
  /** Random per process, so that two sidecars with one identity stay apart. */
  readonly incarnation: string;
  readonly pod?: PodRef | undefined;
  readonly ticket: number;
  /** Changes with every attempt to write this entry. */
  readonly beat: number;
  /** `D`. It never changes for an entry. */
  readonly durationMs: number;
  /** How long it may stay silent after its promotion. */
  readonly graceMs: number;
  readonly mode: Mode;
  readonly priority: number;
  readonly value?: string | undefined;
  /** For people only, as is every stored timestamp. */
  readonly requestTime: string;
}

export interface Holder extends Entry {
  readonly token: string;
  readonly acquireTime: string;
  /** Stands in for a hold that ended without a release. Nobody owns or renews it. */
  readonly tombstone?: true | undefined;
}

export interface LockState {
  readonly format: number;
  readonly lastToken: string;
  readonly lastTicket: number;
  /** Who was granted last: where `RoundRobin` goes on from. */
  readonly lastIdentity?: string | undefined;
  /** How many grants there were. Unlike `spec.leaseTransitions`, it doesn't wrap. */
  readonly transitions: number;
  readonly holders: readonly Holder[];
  readonly waiters: readonly Entry[];
}

export const EMPTY_STATE: LockState = {
  format: FORMAT_VERSION,
  lastToken: '0',
  lastTicket: 0,
  transitions: 0,
  holders: [],
  waiters: [],
};

/** A `holderIdentity` that the state doesn't account for: client-go, or a person. */
export interface ForeignHolder {
  readonly identity: string;
  /** The whole `spec`, as text. */
  readonly beat: string;
  readonly durationMs: number;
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
  readonly successor: string | undefined;
}

export function isHeld(record: LockRecord): boolean {
  return record.foreign !== undefined || record.state.holders.length > 0;
}

/** Nothing would be lost if the record were deleted, provided that its version is past its token. */
export function isIdle(record: LockRecord): boolean {
  return (
    !isHeld(record) && record.state.waiters.length === 0 && Object.keys(record.data).length === 0
  );
}

export function mayGrant(record: LockRecord): boolean {
  return !record.deleting && !record.policy.suspend && record.foreign === undefined;
}
