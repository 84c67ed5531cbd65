// The last holds of a record. Every write carries them, so they are a short text in an annotation of
// their own, which a write only adds to and never parses. Holds are separated by ";" and their fields
// by " ", the newest hold first.
import type { Reason } from '../protocol/wire.ts';

export const HISTORY_LIMITS = { holds: 20, bytes: 2048, nameLength: 80 } as const;

/**
 * How a hold ended, beyond the reasons that an app is told: `closed` when its app hung up or died,
 * `forced` by a person, and `bound-object-gone` when the object of a durable hold ended.
 */
export type Ending = Reason | 'closed' | 'forced' | 'bound-object-gone';

export interface PastHold {
  readonly identity: string;
  /** Only a durable hold has one. */
  readonly owner?: string | undefined;
  /** A foreign holder has none. */
  readonly token?: string | undefined;
  /** By the wall clocks of the sidecars that wrote the grant and the end. */
  readonly acquireTime?: string | undefined;
  readonly endTime: string;
  /** An `Ending`, unless a later release wrote it. */
  readonly ending: string;
  readonly revokedBy?: string | undefined;
}

/** What the history keeps of a holder. */
export type Held = Pick<PastHold, 'identity' | 'owner' | 'token' | 'acquireTime'>;

/** Percent-encodes a name, and shortens a long one. The result is ASCII, with no separator. */
function pack(name = ''): string {
  const { nameLength } = HISTORY_LIMITS;
  const short = name.length > nameLength ? `${name.slice(0, nameLength - 3)}...` : name;
  return encodeURIComponent(short.toWellFormed());
}

/** Throws if a person has edited the text into something that `pack` can't have written. */
function unpack(field: string | undefined): string | undefined {
  return field ? decodeURIComponent(field) : undefined;
}

/** Adds a hold that ends at `wallMs`, and drops the oldest ones that no longer fit. */
export function withPastHold(
  history: string,
  held: Held,
  end: { readonly wallMs: number; readonly ending: Ending; readonly by: string | undefined },
): string {
  const endMs = Math.round(end.wallMs);
  const heldMs = endMs - Date.parse(held.acquireTime ?? '');
  const times = `${endMs} ${Number.isNaN(heldMs) ? '' : heldMs}`;
  const names = `${pack(held.identity)} ${pack(held.owner)} ${pack(end.by)}`;
  const line = `${held.token ?? ''} ${times} ${pack(end.ending)} ${names}`.trimEnd();
  const text = history ? `${line};${history};` : `${line};`;
  let length = line.length;
  for (let holds = 1; holds < HISTORY_LIMITS.holds; holds++) {
    const next = text.indexOf(';', length + 1);
    if (next < 0 || next > HISTORY_LIMITS.bytes) break;
    length = next;
  }
  return text.slice(0, length);
}

/** The holds that have ended, the newest first. One that can't be read is left out. */
export function parseHistory(history: string): PastHold[] {
  return history.split(';').flatMap((line) => {
    const [token, endMs, heldMs, ending, identity, owner, by] = line.split(' ');
    if (!endMs || !ending || !identity) return [];
    try {
      return {
        identity: decodeURIComponent(identity),
        owner: unpack(owner),
        token: token || undefined,
        acquireTime: heldMs ? new Date(Number(endMs) - Number(heldMs)).toISOString() : undefined,
        endTime: new Date(Number(endMs)).toISOString(),
        ending: decodeURIComponent(ending),
        revokedBy: unpack(by),
      };
    } catch {
      return [];
    }
  });
}

/** Notes who has revoked `tokens`, in the text of the annotation `revokedBy`. */
export function withRevoker(revokedBy: string, tokens: readonly string[], by: string): string {
  const revokers = new URLSearchParams(revokedBy);
  for (const token of tokens) revokers.set(token, by.slice(0, HISTORY_LIMITS.nameLength + 1));
  return revokers.toString();
}

export function revokerOf(revokedBy: string, token: string): string | undefined {
  return new URLSearchParams(revokedBy).get(token) ?? undefined;
}

/** Forgets who revoked any token but these. */
export function revokersOf(revokedBy: string, tokens: readonly string[]): string {
  if (!revokedBy) return '';
  const kept = [...new URLSearchParams(revokedBy)].filter(([token]) => tokens.includes(token));
  return new URLSearchParams(kept).toString();
}
