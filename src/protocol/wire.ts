export const MODES = ['exclusive', 'shared'] as const;
export type Mode = (typeof MODES)[number];

export const ORDERS = ['FIFO', 'Priority', 'RoundRobin', 'Random'] as const;
export type Order = (typeof ORDERS)[number];

export const PREEMPTION_POLICIES = ['Never', 'PreemptLowerPriority'] as const;
export type PreemptionPolicy = (typeof PREEMPTION_POLICIES)[number];

export const REASONS = [
  'expired',
  'removed',
  'ttl',
  'unresponsive',
  'revoked',
  'preempted',
  'max-hold',
  'rebalanced',
  'deleted',
  'unhealthy',
  'shutdown',
  'stream-cut',
  'released',
  'unknown',
] as const;
/** Why a hold must yield, or why it ended. */
export type Reason = (typeof REASONS)[number];

export type Data = Readonly<Record<string, string>>;
/** A string sets a value, and `null` removes it. */
export type DataPatch = Readonly<Record<string, string | null>>;

/** The part of a DistributedLock's spec that governs grants. */
export interface Policy {
  readonly leaseDurationSeconds: number;
  readonly permits: number;
  readonly order: Order;
  readonly preemptionPolicy: PreemptionPolicy;
  readonly yieldGraceSeconds: number;
  readonly lockDelaySeconds: number;
  readonly suspend: boolean;
  readonly maxHoldSeconds?: number | undefined;
  readonly outageToleranceSeconds?: number | undefined;
  readonly keys?: { readonly store: string } | undefined;
  readonly shards?: number | undefined;
  readonly hideKeyText?: boolean | undefined;
  readonly clusters?: readonly string[] | undefined;
}

export const BOUND_KINDS = ['Node', 'Pod', 'Job'] as const;

/** The object whose end also ends a durable hold. A Pod or Job is in the lock's namespace. */
export interface BoundTo {
  readonly kind: (typeof BOUND_KINDS)[number];
  readonly name: string;
  readonly uid?: string | undefined;
}

export interface WaiterInfo {
  readonly identity: string;
  readonly mode: Mode;
  readonly priority: number;
  readonly value?: string | undefined;
  /** When it first asked, by its own wall clock. */
  readonly requestTime?: string | undefined;
  /** The owner of a durable hold, or of a request for one. */
  readonly owner?: string | undefined;
}

/**
 * `sidecar` is an app's hold. `foreign` was written by something else, such as client-go.
 * `lock-delay` is the pause after a hold that ended without a release, or before its
 * `minHoldSeconds` were over.
 */
export const HOLDER_KINDS = ['sidecar', 'foreign', 'lock-delay'] as const;
export type HolderKind = (typeof HOLDER_KINDS)[number];

/** Whether the holder only blocks the lock for a while, after a hold that has ended. */
export function isPause({ kind }: Pick<HolderInfo, 'kind'>): boolean {
  return kind === 'lock-delay';
}

export interface HolderInfo extends WaiterInfo {
  readonly kind: HolderKind;
  /** A foreign holder has none. A new key's may be unknown for a moment. */
  readonly token?: string | undefined;
  readonly acquireTime?: string | undefined;
  /** The identities of its witnesses, once its hold can outlast an outage. It may have none. */
  readonly witnesses?: readonly string[] | undefined;
  /** The hold stands until its `owner` releases it, whatever becomes of its sidecar. */
  readonly durable?: true | undefined;
  readonly boundTo?: BoundTo | undefined;
  /** The holder is of the kind `lock-delay`, and is the rest of a minimum hold. */
  readonly minHold?: true | undefined;
  /** When its minimum hold ends, by the API server's clock. */
  readonly minHoldUntil?: string | undefined;
}

/** One of the clusters across which a lock is held. */
export interface ClusterInfo {
  readonly name: string;
  readonly reachable: boolean;
  /** Whether its vote can be part of a majority now. */
  readonly counts: boolean;
  /** The identity that has its vote. */
  readonly holder?: string | undefined;
  /** Why it doesn't count. */
  readonly detail?: string | undefined;
}

export interface LockInfo {
  readonly name: string;
  readonly key?: string | undefined;
  readonly declared: boolean;
  readonly policy: Policy;
  readonly holders: readonly HolderInfo[];
  /** In the order of service, as far as that is known beforehand. */
  readonly waiters: readonly WaiterInfo[];
  readonly data: Data;
  /** Only a lock across clusters has them, in the order of `spec.clusters`. */
  readonly clusters?: readonly ClusterInfo[] | undefined;
}

export interface SetMemberInfo {
  readonly name: string;
  readonly key: string | null;
  readonly mode: Mode;
  readonly token: string;
}

/** A set's hold has `locks`; its other fields are those of the first of them. */
export interface HoldInfo {
  readonly id: string;
  readonly lock: string;
  readonly key: string | null;
  readonly mode: Mode;
  readonly token: string;
  readonly validForMs: number;
  readonly validUntilMs: number;
  readonly yieldRequested: boolean;
  readonly data: Data;
  readonly locks?: readonly SetMemberInfo[] | undefined;
  /** Only a hold on a group's shard has it. */
  readonly shard?: number | undefined;
  /** Only a durable hold has these two. */
  readonly durable?: true | undefined;
  readonly owner?: string | undefined;
}

export interface ElectionInfo {
  readonly name: string;
  readonly leader: string | null;
  readonly isLeader: boolean;
  readonly token: string | null;
  /** 0 unless `isLeader`. */
  readonly validForMs: number;
  readonly value: string | null;
  /** Identities: the leader first, then those who wait. */
  readonly candidates: readonly string[];
  readonly stale: boolean;
  /** Why this sidecar's candidacy can't take part at the moment. It keeps trying. */
  readonly blockedBy?: { readonly code: string; readonly detail: string } | undefined;
}

export interface Queued {
  /** The place in the queue, counted from 1. */
  readonly position: number;
  readonly holders: readonly HolderInfo[];
  /** False while the request waits in its sidecar for a place in the lock's record. */
  readonly recorded: boolean;
}

export interface Ping {
  readonly event: 'ping';
  /** Set if the app must answer, with `POST /v1/streams/{stream}/pong`. */
  readonly stream?: string;
}

/** The response header that gives the id of a stream with `keepAlive` or `ttlSeconds`. */
export const STREAM_HEADER = 'leasehold-stream';

export type HoldStreamEvent =
  | ({ readonly event: 'waiting' } & Queued)
  | ({ readonly event: 'granted' | 'renewed' } & HoldInfo)
  | {
      readonly event: 'yield';
      readonly reason: Reason;
      readonly graceMs: number;
      /** Why, in the words of whoever revoked the hold. */
      readonly detail?: string | undefined;
    }
  | {
      readonly event: 'lost';
      readonly reason: Reason;
      /** Set when an error ended a wait. */
      readonly code?: string;
      readonly detail?: string;
    }
  | { readonly event: 'released' }
  | {
      readonly event: 'timeout';
      readonly code: string;
      readonly detail: string;
      readonly holders?: readonly HolderInfo[] | undefined;
    }
  | Ping;

export type StateStreamEvent =
  ({ readonly event: 'state'; readonly stale: boolean } & LockInfo) | { readonly event: 'ping' };
