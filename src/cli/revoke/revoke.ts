import { setTimeout as sleep } from 'node:timers/promises';
import { describeHolders } from '../../lock/describe.ts';
import { withRevoker } from '../../lock/history.ts';
import type { Holder, LockRecord } from '../../lock/record.ts';
import { ANNOTATION } from '../../protocol/names.ts';
import { isPause } from '../../protocol/wire.ts';
import { callerName } from '../caller.ts';
import type { RevokeFlags } from './flags.ts';
import { UsageError } from '../flags.ts';
import { isGroup } from '../group-status.ts';
import { holderName, ownerName } from '../holder-names.ts';
import {
  CALL,
  type Locks,
  type Place,
  locate,
  missing,
  openLocks,
  readCopy,
  recordOf,
} from '../locks.ts';
import { exitOncePrinted, print, printable, someOf, warn } from '../terminal.ts';

/** How long to keep retrying a write to a busy lock that loses its compare-and-swap. */
export const CONTENTION_MS = 20_000;

const POLL_MS = 200;

type Named = Pick<Holder, 'identity'> & Partial<Pick<Holder, 'durable' | 'owner'>>;

/** A durable hold goes by its owner, because whoever asked for it may be long gone. */
export function nameOf({ identity, durable, owner }: Named): string {
  return durable && owner !== undefined ? ownerName(owner) : identity;
}

export function identities(entries: readonly Named[]): string {
  return someOf([...new Set(entries.map(nameOf))], 8) || 'nobody';
}

export function answersTo(holder: string, { identity, durable, owner }: Named): boolean {
  return identity === holder || (durable !== undefined && owner === holder);
}

function holdersOf({ state }: LockRecord): Holder[] {
  return state.holders.filter(({ tombstone }) => !tombstone);
}

function cannotYield(name: string, durable: readonly Holder[], others: boolean): UsageError {
  return new UsageError(
    `${name} has a durable hold of ${identities(durable)}, which can't be asked to yield. Its ` +
      `owner ends it with "leasehold release". If the owner is gone, it needs "leasehold revoke ` +
      `--force".${others ? ' To ask another holder, name it with --holder.' : ''} Nothing was changed.`,
  );
}

/** Throws if the flags make no sense for a group. */
function checkGroup(name: string, record: LockRecord, { holder, to }: RevokeFlags): void {
  const members = holdersOf(record);
  if (to !== undefined) {
    throw new UsageError(
      `${name} is a group, which shares its work out by itself and has no next holder. To make a ` +
        `member give up its shards and join again, run: leasehold revoke ${name} --holder MEMBER`,
    );
  }
  if (holder === undefined && members.length > 1) {
    throw new UsageError(
      `${name} is a group, and asking all its members would stop all its work at once. Name one ` +
        `with --holder. Members: ${identities(members)}.`,
    );
  }
}

/** The holders to ask. Throws if the record doesn't allow what the flags ask for. */
function choose(name: string, record: LockRecord, { holder, to }: RevokeFlags): Holder[] {
  if (record.foreign) {
    throw new UsageError(
      `${name} is held by ${record.foreign.identity}, which doesn't use Leasehold and can't be ` +
        'asked to yield. Stop that process instead.',
    );
  }
  const { waiters } = record.state;
  if (to !== undefined && !waiters.some(({ identity }) => identity === to)) {
    throw new UsageError(`${to} is not waiting for ${name}. Waiting: ${identities(waiters)}.`);
  }
  const holders = holdersOf(record);
  const named = holders.filter((entry) => holder === undefined || answersTo(holder, entry));
  if (holder !== undefined && named.length === 0) {
    throw new UsageError(`${holder} doesn't hold ${name}. Holding: ${identities(holders)}.`);
  }
  const durable = named.filter((entry) => entry.durable);
  const tokens = named.filter((entry) => !entry.durable).map(({ token }) => token);
  if (durable.length > 0 && (holder === undefined || tokens.length === 0)) {
    throw cannotYield(name, durable, tokens.length > 0);
  }
  // Grants made by one write share a token.
  return holders.filter((entry) => !entry.durable && tokens.includes(entry.token));
}

/** Says what keeps the lock from the next holder although nobody can be asked to give it up. */
function warnOfPauses(name: string, record: LockRecord, asked: readonly Holder[]): void {
  const pauses = describeHolders(record).flatMap((holder) => {
    if (isPause(holder)) return holderName(holder);
    const follows = holder.minHoldUntil && asked.some(({ token }) => token === holder.token);
    return follows ? holderName({ ...holder, minHold: true }) : [];
  });
  if (pauses.length === 0) return;
  warn(`${name} is kept by ${someOf(pauses)}, which only "leasehold revoke --force" cuts short`);
}

function alreadyHolds(record: LockRecord, to: string | undefined): boolean {
  const has = (entries: readonly { identity: string }[]): boolean =>
    entries.some(({ identity }) => identity === to);
  return !record.foreign && has(holdersOf(record)) && !has(record.state.waiters);
}

/**
 * Writes the request to yield, by a compare-and-swap on a version that shows the chosen holders and
 * waiter. Resolves to the holders that were asked.
 */
async function ask(
  locks: Locks,
  place: Place,
  flags: RevokeFlags,
): Promise<Holder[] | 'already-holds'> {
  const { name } = place.address;
  const { holder } = flags;
  const by = await callerName(locks.client);
  const giveUpAt = performance.now() + CONTENTION_MS;
  do {
    const copy = await readCopy(place);
    const record = recordOf(place, copy);
    if (isGroup(record)) checkGroup(name, record, flags);
    if (alreadyHolds(record, flags.to)) {
      const holders = holdersOf(record);
      if (holder !== undefined && !holders.some((entry) => answersTo(holder, entry))) {
        warn(`${holder} doesn't hold ${name}. Holding: ${identities(holders)}.`);
      }
      return 'already-holds';
    }
    if (copy.kind === 'absent') warn(missing(place, locks.namespace));
    const asked = choose(name, record, flags);
    if (copy.kind === 'absent' || (asked.length === 0 && flags.to === undefined)) {
      warnOfPauses(name, record, asked);
      return [];
    }
    // The history names whoever asked first.
    const fresh = asked
      .map(({ token }) => token)
      .filter((it) => !record.revokedTokens.includes(it));
    const tokens = new Set([...record.revokedTokens, ...asked.map(({ token }) => token)]);
    const annotations = {
      ...copy.document.annotations,
      ...(tokens.size > 0 && { [ANNOTATION.revoke]: [...tokens].join(',') }),
      ...(fresh.length > 0 && { [ANNOTATION.revokedBy]: withRevoker(record.revokedBy, fresh, by) }),
      ...(flags.to !== undefined && { [ANNOTATION.successor]: flags.to }),
    };
    const document = { ...copy.document, annotations };
    const outcome = await place.store.write(place.address, copy, document, CALL);
    if (outcome.kind === 'present') {
      warnOfPauses(name, record, asked);
      return asked;
    }
    if (outcome.kind === 'failed') {
      const doubt = outcome.code === 'unavailable' ? '. The request may still take effect.' : '';
      throw new UsageError(outcome.detail + doubt);
    }
    await sleep(Math.random() * 20);
  } while (performance.now() < giveUpAt);
  throw new UsageError(`${name} changed hands too fast to ask its holder. Nothing was changed.`);
}

/** Resolves to what to say once the holders have let go, and the successor has been served. */
async function awaitHandOver(place: Place, asked: Holder[], flags: RevokeFlags): Promise<string> {
  const { name } = place.address;
  const { to, wait = 0 } = flags;
  const giveUpAt = performance.now() + wait;
  for (;;) {
    const record = recordOf(place, await readCopy(place));
    const holders = holdersOf(record);
    const remains = holders.some((now) =>
      asked.some(({ id, token }) => id === now.id && token === now.token),
    );
    if (!remains && to === undefined) return `${identities(asked)} let go of ${name}`;
    if (!remains && holders.some(({ identity }) => identity === to)) return `${to} holds ${name}`;
    const state = `Holding: ${identities(holders)}.`;
    if (!remains && !record.state.waiters.some(({ identity }) => identity === to)) {
      throw new UsageError(`${to} neither holds ${name} nor waits for it any more. ${state}`);
    }
    if (performance.now() >= giveUpAt) {
      throw new UsageError(
        `${name} was not handed over within --wait; the request stands. ${state}`,
      );
    }
    await sleep(POLL_MS);
  }
}

/** `revoke`, and with `flags.to`, `transfer`. */
export async function revoke(name: string, flags: RevokeFlags): Promise<never> {
  const say = (text: string): void => print(printable(text));
  const locks = await openLocks(flags);
  const place = await locate(locks, { name, key: flags.key });
  const asked = await ask(locks, place, flags);
  if (asked === 'already-holds') {
    say(`${flags.to} holds ${name} already`);
  } else if (asked.length === 0 && flags.to === undefined) {
    say(`nobody holds ${name} in namespace ${locks.namespace}`);
  } else {
    if (asked.length > 0) say(`asked ${identities(asked)} to yield ${name}`);
    if (flags.to !== undefined) say(`${flags.to} is next`);
    if (flags.wait) say(await awaitHandOver(place, asked, flags));
  }
  return exitOncePrinted(0);
}
