import type { HolderInfo, Reason } from './wire.ts';

export const ERROR_STATUS = {
  invalid: 400,
  forbidden: 403,
  'not-found': 404,
  'not-declared': 404,
  'method-not-allowed': 405,
  busy: 409,
  suspended: 409,
  lost: 410,
  'too-large': 413,
  'too-many': 429,
  internal: 500,
  unavailable: 503,
} as const;

export type ErrorCode = keyof typeof ERROR_STATUS;

export interface ProblemFields {
  /** The field at fault. It comes with the code `invalid`. */
  readonly field?: string | undefined;
  /** Who holds the lock. It comes with the codes `busy` and `suspended`. */
  readonly holders?: readonly HolderInfo[] | undefined;
  /** Comes with the code `lost`, and with `unavailable` from a sidecar that is shutting down. */
  readonly reason?: Reason | undefined;
}

/** An error response, after RFC 9457. */
export interface Problem extends ProblemFields {
  readonly type: string;
  readonly title: string;
  readonly status: number;
  readonly code: ErrorCode;
  readonly detail: string;
}

/** A refusal that the caller can act on. The message says how. */
export class LockError extends Error {
  readonly code: ErrorCode;
  readonly fields: ProblemFields;

  constructor(code: ErrorCode, detail: string, fields: ProblemFields = {}) {
    super(detail);
    this.name = 'LockError';
    this.code = code;
    this.fields = fields;
  }
}

/** An `unavailable` error that isn't an outage: it lasts until somebody changes the set-up. */
export class Obstacle extends LockError {
  constructor(detail: string, fields: ProblemFields = {}) {
    super('unavailable', detail, fields);
  }
}

export function invalid(field: string, detail: string): LockError {
  return new LockError('invalid', `${field}: ${detail}`, { field });
}

export function lost(reason: Reason): LockError {
  return new LockError('lost', `The hold has ended (${reason}). Stop the work, and ask again.`, {
    reason,
  });
}

export function shuttingDown(): LockError {
  const detail = 'The sidecar is shutting down, and takes no new requests.';
  return new LockError('unavailable', detail, { reason: 'shutdown' });
}
