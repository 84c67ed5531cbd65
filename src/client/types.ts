/// <reference lib="esnext.disposable" preserve="true" />
import type { Data, DataPatch, Mode, Queued, SetMemberInfo } from '../protocol/wire.ts';

export interface ClientOptions {
  /** `http://HOST:PORT` or `unix:PATH`. By default `LEASEHOLD_URL`, else `http://127.0.0.1:4040`. */
  readonly url?: string | undefined;
}

export interface RequestOptions {
  /** How long to wait. With none, there is no limit. */
  readonly waitSeconds?: number | undefined;
  /** The hold ends this long after its grant, or after the last `renew()`. */
  readonly ttlSeconds?: number | undefined;
  /** The same owner in the same sidecar gets the lock again at once. */
  readonly owner?: string | undefined;
  /** Higher first, under `order: Priority`. */
  readonly priority?: number | undefined;
  /** Shown to observers, such as the leader's address. */
  readonly value?: string | undefined;
  /** Cancels the wait. After the grant it aborts the hold's `signal`, and releases nothing. */
  readonly signal?: AbortSignal | undefined;
  /** Called if the request has to queue. */
  readonly onWaiting?: ((queued: Queued) => void) | undefined;
}

export interface LockOptions extends RequestOptions {
  readonly key?: string | undefined;
  readonly mode?: Mode | undefined;
}

export interface SetOptions extends RequestOptions {
  /** For members that name none. */
  readonly mode?: Mode | undefined;
}

export type SetMember =
  | string
  | { readonly name: string; readonly key?: string | undefined; readonly mode?: Mode | undefined };

export interface LeadOptions extends Omit<RequestOptions, 'waitSeconds'> {
  /** Told of each failure after which `lead` campaigns again. */
  readonly onError?: ((error: unknown) => void) | undefined;
}

export interface ReadOptions {
  readonly key?: string | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** A granted lock, or set of locks. It stays taken until it is released, or this process dies. */
export interface Hold extends AsyncDisposable {
  readonly id: string;
  readonly lock: string;
  readonly key: string | null;
  readonly mode: Mode;
  /** The fencing token: a decimal integer of any size, so compare it as a `BigInt`. */
  readonly token: string;
  /** The members of a set, each with its token. */
  readonly locks: readonly SetMemberInfo[] | undefined;
  readonly data: Data;
  /** Aborts when the work should stop: on `yield`, and whenever `ended` does. */
  readonly signal: AbortSignal;
  /** Aborts when the hold is lost or released. After a `yield`, there is time until then. */
  readonly ended: AbortSignal;
  /** How much longer the hold is sure to stand, by the clock at this moment. 0 once it has ended. */
  readonly remainingMs: () => number;
  /** Sets strings in the lock's data, or removes them with `null`. Resolves once they are stored. */
  readonly setData: (patch: DataPatch) => Promise<Data>;
  /** Starts `ttlSeconds` again. */
  readonly renew: () => Promise<void>;
  /** Rejects with the code `lost` if the hold was lost first. May be called more than once. */
  readonly release: () => Promise<void>;
}

export type Work<T> = (hold: Hold) => T | Promise<T>;
