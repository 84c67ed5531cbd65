import type { PodRef } from '../lock/record.ts';
import type { ErrorCode } from '../protocol/errors.ts';
import type { Policy, Reason } from '../protocol/wire.ts';
import type { Clock, Random } from './clock.ts';

/** What happened, for logs and metrics. It names locks, and never keys or owners. */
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
  | { readonly type: 'yield'; readonly lock: string; readonly reason: Reason }
  | {
      readonly type: 'ended';
      readonly lock: string;
      readonly token: string;
      readonly reason: Reason;
      readonly heldMs: number;
    }
  | { readonly type: 'trouble'; readonly lock: string; readonly detail: string };

/** One participant: who it is, and all that it knows of the world outside its stores. */
export interface Context {
  readonly clock: Clock;
  readonly random: Random;
  readonly identity: string;
  readonly incarnation: string;
  readonly pod: PodRef | undefined;
  /** For locks that nobody declared. */
  readonly defaultPolicy: Policy;
  readonly emit: (event: EngineEvent) => void;
}
