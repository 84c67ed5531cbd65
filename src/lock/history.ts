// The last holds of a record. Every write carries them, so they are a short text in an annotation of
// their own, which a write only adds to and never parses. Holds are separated by ";" and their fields
// by " ", the newest hold first. Readers pass over the fields at the end that they don't know.
import type { Reason } from '../protocol/wire.ts';
import { knownToken } from './entry.ts';

export const HISTORY_LIMITS = { holds: 20, bytes: 2048, nameLength: 80, reasonBytes: 200 } as const;

/**
 * How a hold ended, beyond the reasons that an app is told: `closed` when its app hung up or died,
 * `forced` by a person, and `bound-object-gone` when the object of a durable hold ended.
 */
export type Ending = Reason | 'closed' | 'forced' | 'bound-object-gone';

export interface PastHold {
  readonly identity: string;
  readonly owner?: string | undefined;
  /** A foreign holder has none. */
  readonly token?: string | undefined;
  /** By the wall clock of the holder's sidecar, or else of whoever granted and removed it. */
  readonly acquireTime?: string | undefined;
  readonly endTime: string;
  /** An `Ending`, unless a later release wrote it. */
  readonly ending: string;
  readonly revokedBy?: string | undefined;
  /** Why, in the words of whoever revoked it. */
  readonly reason?: string | undefined;
  /** A member's last shards, as in `0-15,18`. */
  readonly shards?: string | undefined;
  /** Of the command that ran under the hold. */
  readonly exitCode?: number | undefined;
  /** Only in a lock's history of its keys, and unless the lock hides their text. */
  readonly key?: string | undefined;
}

/** What the history keeps of a holder. */
export type Held = Pick<PastHold, 'identity' | 'owner' | 'token' | 'acquireTime' | 'shards'>;

/** What the writer that ends a hold knows of it, beyond its entry. Times are since 1970. */
export interface Account {
  readonly fromMs?: number | undefined;
  readonly toMs?: number | undefined;
  readonly exitCode?: number | undefined;
  readonly by?: string | undefined;
  readonly reason?: string | undefined;
}

const KEY_FIELD = 10;

const PLAIN_RELEASE = /^\d* \d+ \d* released \S+$/;

/** Shortens a name to what the history keeps of it. */
export function shortened(name: string, length: number = HISTORY_LIMITS.nameLength): string {
  return (name.length > length ? `${name.slice(0, length - 3)}...` : name).toWellFormed();
}

/** Percent-encodes a name, and shortens a long one. The result is ASCII, with no separator. */
function pack(name = '', length?: number): string {
  return encodeURIComponent(shortened(name, length));
}

/** Throws if a person has edited the text into something that `pack` can't have written. */
function unpack(field: string | undefined): string | undefined {
  return field ? decodeURIComponent(field) : undefined;
}

/** Drops the oldest holds that don't fit. The newest always stays. */
function trimmed(history: string): string {
  const text = `${history};`;
  let length = text.indexOf(';');
  for (let holds = 1; holds < HISTORY_LIMITS.holds; holds++) {
    const next = text.indexOf(';', length + 1);
    if (next < 0 || next > HISTORY_LIMITS.bytes) break;
    length = next;
  }
  return text.slice(0, length);
}

/** Adds a hold that is taken out at `wallMs`, and drops the oldest ones that no longer fit. */
export function withPastHold(
  history: string,
  held: Held,
  end: Account & { readonly wallMs: number; readonly ending: Ending },
): string {
  const endMs = Math.round(end.toMs ?? end.wallMs);
  const heldMs = endMs - Math.round(end.fromMs ?? Date.parse(held.acquireTime ?? ''));
  const times = `${endMs} ${Number.isNaN(heldMs) ? '' : heldMs}`;
  const names = `${pack(held.identity)} ${pack(held.owner)} ${pack(end.by)}`;
  const reason = pack(end.reason, HISTORY_LIMITS.reasonBytes);
  const more = `${reason} ${pack(held.shards)} ${end.exitCode ?? ''}`;
  const line = `${held.token ?? ''} ${times} ${pack(end.ending)} ${names} ${more}`.trimEnd();
  return trimmed(history ? `${line};${history}` : line);
}

/** The holds that have ended, the newest first. One that can't be read is left out. */
export function parseHistory(history: string): PastHold[] {
  return history.split(';').flatMap((line) => {
    const [token, endMs, heldMs, ending, identity, owner, by, reason, shards, exitCode, key] =
      line.split(' ');
    if (!endMs || !ending || !identity) return [];
    try {
      return {
        identity: decodeURIComponent(identity),
        owner: unpack(owner),
        token: (token && knownToken(token)) || undefined,
        acquireTime: heldMs ? new Date(Number(endMs) - Number(heldMs)).toISOString() : undefined,
        endTime: new Date(Number(endMs)).toISOString(),
        ending: decodeURIComponent(ending),
        revokedBy: unpack(by),
        reason: unpack(reason),
        shards: unpack(shards),
        exitCode: exitCode && /^\d+$/.test(exitCode) ? Number(exitCode) : undefined,
        key: unpack(key),
      };
    } catch {
      return [];
    }
  });
}

/** The part of the history `after` that is newer than all of `before`. */
export function addedTo(before: string, after: string): string {
  if (before === after) return '';
  const lines = after.split(';');
  const known = lines.indexOf(before.split(';', 1)[0] ?? '');
  return known < 0 ? after : lines.slice(0, known).join(';');
}

/** Whether the holder let go, or its pod was stopped, and no command of its failed. */
export function isClean({ ending, exitCode }: Pick<PastHold, 'ending' | 'exitCode'>): boolean {
  return (ending === 'released' || ending === 'shutdown') && !exitCode;
}

function withKey(line: string, key: string | undefined): string {
  const fields = line.split(' ');
  while (fields.length < KEY_FIELD) fields.push('');
  fields[KEY_FIELD] = pack(key);
  return fields.join(' ').trimEnd();
}

/** The holds in a part of one key's history that didn't end cleanly, as its lock keeps them. */
export function uncleanEnds(history: string, key: string | undefined): string[] {
  // Nearly every line is of a plain release, and needn't be parsed.
  const isUnclean = (line: string): boolean =>
    !PLAIN_RELEASE.test(line) && parseHistory(line).some((hold) => !isClean(hold));
  return history.split(';').flatMap((line) => (isUnclean(line) ? withKey(line, key) : []));
}

/** Adds `ends` to a lock's history of its keys. Each is kept once, however many report it. */
export function withKeyEnds(history: string, ends: readonly string[], hideText = false): string {
  const all = [...ends, ...history.split(';')].filter((line) => line !== '');
  const lines = new Set(hideText ? all.map((line) => withKey(line, undefined)) : all);
  const endMs = (line: string): number => Number(line.split(' ', 2)[1]) || 0;
  return trimmed([...lines].toSorted((a, b) => endMs(b) - endMs(a)).join(';'));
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
