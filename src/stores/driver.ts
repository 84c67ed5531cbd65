/** The layout of what is kept on a server. One of a newer format is never written to. */
export const STORE_FORMAT = 1;

/** A key space, and the state of the server that a call insists on. */
export interface Guard {
  readonly space: string;
  readonly id: string;
  readonly run: string;
  readonly pin: string;
}

/** `pin` is the last one activated or "0", and `pinRun` the run in which that was. */
export interface SpaceRow {
  readonly id: string;
  readonly run: string;
  readonly pin: string;
  readonly pinRun: string;
}

export interface KeyCall {
  /** `watch` is a read that also asks to be told of changes, for at least `WATCH_LEASE_MS`. */
  readonly verb: 'read' | 'watch' | 'create' | 'write';
  readonly guard: Guard;
  /** The key's SHA-256. */
  readonly key: string;
  /** Where a change is announced, as "VERSION UID DOCUMENT", or as "" if that is too long. */
  readonly channel: string;
  /** The version that a write replaces. */
  readonly version: string;
  readonly document: string;
  /** The record may be dropped this long after the call. 0 keeps it for good. */
  readonly keepMs: number;
}

/** `current` is the answer to a read, and to a change that was refused. */
export type KeyReply =
  | readonly [outcome: 'unbound']
  | readonly [outcome: 'written', version: string, uid: string]
  | readonly [outcome: 'current', version: string, uid: string | null, document: string | null];

export const WATCH_LEASE_MS = 60_000;

/** A connection that hears announcements. It is given one call at a time. */
export interface Listener {
  connect(): Promise<unknown>;
  subscribe(channel: string): Promise<unknown>;
  unsubscribe(channel: string): Promise<unknown>;
  ping(): Promise<unknown>;
  close(): void;
}

export interface ListenerEvents {
  readonly onMessage: (channel: string, message: string) => void;
  readonly onError: (error: unknown) => void;
}

export interface Finding {
  readonly level: 'ok' | 'warning' | 'error';
  readonly detail: string;
}

/** What differs between kinds of server. A call rejects when it fails or runs out of time. */
export interface Driver {
  /** Makes the space with `newId` if there is none. */
  identify(space: string, newId: string, timeoutMs: number): Promise<SpaceRow>;
  activate(guard: Guard, floor: string, timeoutMs: number): Promise<SpaceRow>;
  call(call: KeyCall, timeoutMs: number): Promise<KeyReply>;
  listener(events: ListenerEvents): Listener;
  /** The server's product and version, and settings that put locks at risk. */
  inspect(timeoutMs: number): Promise<{ product: string; risks: Finding[] }>;
  /** Whether asking again won't help, as with a wrong password. */
  isRefusal(error: unknown): boolean;
  close(): void;
}

export class NewerFormat extends Error {
  constructor(format: unknown) {
    super(`its data has format ${String(format)}, and this release knows only ${STORE_FORMAT}`);
  }
}

/** Rejects if `work` takes longer than `timeoutMs`. Stopping the work is up to the caller. */
export function within<T>(timeoutMs: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const late = (): void => reject(new Error('it did not answer in time'));
    const timer = setTimeout(late, Math.max(1, timeoutMs));
    void work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}
