/**
 * The version of the layout of the data on a server. Data of a newer format is never written to.
 */
export const STORE_FORMAT = 1;

/** A key space, and the id, run and pin that the server must have for a call to go through. */
export interface Guard {
  readonly space: string;
  readonly id: string;
  readonly run: string;
  readonly pin: string;
}

/**
 * What a server has stored about a key space. `pin` is the number of the last pin that was
 * activated, or "0". `pinRun` is the server's run in which that happened.
 */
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
  /**
   * How long after a change the server may drop the record. 0 keeps it for good. A `watch` only
   * delays an existing expiry, to at least half of this time from now.
   */
  readonly keepMs: number;
  /** The document has a holder or a waiter, so nothing may drop it before `keepMs` has passed. */
  readonly inUse?: boolean | undefined;
}

/**
 * `unbound` means that the guard didn't match. `current` is the answer to a read, and to a change
 * that was refused.
 */
export type KeyReply =
  | readonly [outcome: 'unbound']
  | readonly [outcome: 'written', version: string, uid: string]
  | readonly [outcome: 'current', version: string, uid: string | null, document: string | null];

/** In a stored document, the annotations follow this text. */
export const ANNOTATIONS_START = '"annotations":{';

/**
 * Sets one annotation in the record with this `uid`, and leaves its expiry alone. The server edits
 * the document as text, because the JSON parsers of both servers alter or refuse some valid values.
 * A search can't match inside a value, since every quote there has a backslash before it.
 */
export interface AnnotateCall extends Pick<KeyCall, 'guard' | 'key' | 'channel'> {
  readonly uid: string;
  /** The annotation's name as JSON, and a colon. */
  readonly label: string;
  /** Its text as JSON. */
  readonly value: string;
}

export type AnnotateReply =
  KeyReply | readonly [outcome: 'annotated', version: string, uid: string, document: string];

/**
 * In a stored document, this text shows that the key has no holder and no waiter. A scan passes over
 * such records on the server. It can't match in a key's text or data, where quotes are escaped twice.
 */
export const IDLE_STATE = String.raw`\"holders\":[],\"waiters\":[]`;

/** One scan looks at about this many records, so that it never holds the server up. */
export const SCANNED_RECORDS = 1000;

/** Asks for at most `limit` records of a space that don't have `IDLE_STATE`. */
export interface ScanCall {
  readonly guard: Guard;
  /** The `next` of an earlier reply, or any other text that an app has sent. */
  readonly cursor: string | undefined;
  readonly limit: number;
}

export type ScanReply =
  | { readonly kind: 'unbound' }
  | { readonly kind: 'bad-cursor' }
  | {
      readonly kind: 'records';
      readonly records: readonly (readonly [keyHash: string, uid: string, document: string])[];
      readonly next: string | undefined;
    };

export const WATCH_LEASE_MS = 60_000;

/** A connection that receives the announcements of changes. It is given one call at a time. */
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

/** The calls that each kind of store implements. A call rejects if it fails or times out. */
export interface Driver {
  /** Makes the space with `newId` if there is none. */
  identify(space: string, newId: string, timeoutMs: number): Promise<SpaceRow>;
  activate(guard: Guard, floor: string, timeoutMs: number): Promise<SpaceRow>;
  call(call: KeyCall, timeoutMs: number): Promise<KeyReply>;
  annotate(call: AnnotateCall, timeoutMs: number): Promise<AnnotateReply>;
  scan(call: ScanCall, timeoutMs: number): Promise<ScanReply>;
  /** Names a record's channel, for a store that watches records and has no channels of its own. */
  channelOf?(guard: Guard, key: string): string;
  listener(events: ListenerEvents): Listener;
  /** The server's product and version, and settings that put locks at risk. */
  inspect(timeoutMs: number): Promise<{ product: string; risks: Finding[] }>;
  /** Whether asking again won't help, as with a wrong password. */
  isRefusal(error: unknown): boolean;
  close(): void;
}

/** The server can't keep locks as it is. The message says why, and asking again won't help. */
export class Unsupported extends Error {}

export class NewerFormat extends Unsupported {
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
