import type { StoreTime } from '../lock/timing.ts';
import type { PodRef } from '../lock/entry.ts';
import type { WriteContext } from '../lock/transaction.ts';
import type { ErrorCode } from '../protocol/errors.ts';
import type { Policy, Reason } from '../protocol/wire.ts';
import type { Clock, Random } from './clock.ts';
import type { KeyHistory } from './key-history.ts';
import type { Peers, Signer } from './peers.ts';

/** Why a hold ended. With `closed`, an app that releases its holds hung up and did not. */
export type EndReason = Reason | 'closed';

/**
 * Something that happened, for logs and metrics. An event names the lock, and never a key or an
 * owner.
 */
export type EngineEvent =
  | {
      readonly type: 'granted';
      readonly lock: string;
      readonly token: string;
      readonly waitedMs: number;
    }
  | {
      readonly type: 'not-granted';
      readonly lock: string;
      readonly result: ErrorCode | 'cancelled';
    }
  | {
      readonly type: 'renewal';
      readonly lock: string;
      readonly result: 'ok' | 'conflict' | 'error';
    }
  | {
      readonly type: 'yield';
      readonly lock: string;
      readonly reason: Reason;
      readonly detail?: string | undefined;
    }
  | {
      readonly type: 'ended';
      readonly lock: string;
      readonly token: string;
      readonly reason: EndReason;
      readonly heldMs: number;
    }
  | {
      /** A holder asked a witness, or a sidecar that may become one, for a promise. */
      readonly type: 'peer-request';
      readonly lock: string;
      readonly result: 'promised' | 'refused' | 'unanswered';
    }
  | {
      readonly type: 'shard-granted';
      readonly lock: string;
      readonly shard: number;
      readonly token: string;
    }
  | {
      readonly type: 'shard-ended';
      readonly lock: string;
      readonly shard: number;
      readonly token: string;
      readonly reason: EndReason;
    }
  | { readonly type: 'trouble'; readonly lock: string; readonly detail: string };

/**
 * The identity of one participant, which is a process that takes locks, and everything that it is
 * given apart from its stores.
 */
export interface Context {
  readonly clock: Clock;
  readonly random: Random;
  /** The clock of the store that keeps the locks. It also serves their keys, wherever those are. */
  readonly storeTime: () => StoreTime | undefined;
  readonly identity: string;
  readonly incarnation: string;
  readonly pod: PodRef | undefined;
  /** The connection to other sidecars. Without it, the participant has no witnesses and is none. */
  readonly peers: Peers | undefined;
  /**
   * Whether the participant is shutting down. It has then promised never to use its right as a
   * witness to remove a holder early.
   */
  readonly resigned: () => boolean;
  /** The policy of a lock that has no DistributedLock. */
  readonly defaultPolicy: Policy;
  readonly emit: (event: EngineEvent) => void;
  readonly keyHistory: KeyHistory;
}

/** What a step may use of the context: nothing that reads a clock or reaches the outside. */
export interface Self extends Omit<
  Context,
  'clock' | 'storeTime' | 'emit' | 'keyHistory' | 'peers'
> {
  readonly peers: Signer | undefined;
}

/** The clocks, as they were read at the start of a step. */
export interface Time {
  readonly now: number;
  readonly wallMs: number;
  readonly storeTime: StoreTime | undefined;
  /** The `upTo` of the record's watch. */
  readonly watchedUpTo?: bigint | undefined;
}

/** What a transaction needs in order to replace the record at `version`. */
export function writeContext(
  {
    clock,
    random,
    storeTime,
  }: Pick<Context, 'clock' | 'random'> & Partial<Pick<Context, 'storeTime'>>,
  version: bigint,
): WriteContext {
  return writeContextAt({ wallMs: clock.wallMs(), storeTime: storeTime?.() }, random, version);
}

export function writeContextAt(
  { wallMs, storeTime }: Omit<Time, 'now'>,
  random: Random,
  version: bigint | undefined,
): WriteContext {
  return { version, wallMs, storeTime, random: () => random.fraction(), newId: () => random.id() };
}
