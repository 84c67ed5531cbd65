import { setTimeout as sleep } from 'node:timers/promises';
import type { Holder, LockRecord } from '../lock/record.ts';
import { ANNOTATION } from '../protocol/names.ts';
import type { RevokeFlags } from './commands/revoke.ts';
import { UsageError } from './flags.ts';
import { CALL, type Place, locate, openLocks, readCopy, recordOf } from './locks.ts';
import { exitOncePrinted, print, printable, someOf } from './terminal.ts';

/** How long to try for a version of a busy lock that nobody else has replaced. */
const CONTENTION_MS = 20_000;

const POLL_MS = 200;

function identities(entries: readonly { readonly identity: string }[]): string {
  return someOf([...new Set(entries.map(({ identity }) => identity))], 8) || 'nobody';
}

function holdersOf({ state }: LockRecord): Holder[] {
  return state.holders.filter(({ tombstone }) => !tombstone);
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
  if (holder === undefined) return holders;
  const tokens = holders.filter(({ identity }) => identity === holder).map(({ token }) => token);
  if (tokens.length === 0) {
    throw new UsageError(`${holder} doesn't hold ${name}. Holding: ${identities(holders)}.`);
  }
  // Grants made by one write share a token.
  return holders.filter(({ token }) => tokens.includes(token));
}

function alreadyHolds(record: LockRecord, to: string | undefined): boolean {
  const has = (entries: readonly { identity: string }[]): boolean =>
    entries.some(({ identity }) => identity === to);
  return !record.foreign && has(holdersOf(record)) && !has(record.state.waiters);
}

/** One compare-and-swap on a version that has those holders and that waiter. */
async function ask(place: Place, flags: RevokeFlags): Promise<Holder[] | 'already-holds'> {
  const { name } = place.address;
  const giveUpAt = performance.now() + CONTENTION_MS;
  do {
    const copy = await readCopy(place);
    const record = recordOf(place, copy);
    if (alreadyHolds(record, flags.to)) return 'already-holds';
    const asked = choose(name, record, flags);
    if (copy.kind === 'absent' || (asked.length === 0 && flags.to === undefined)) return [];
    const tokens = new Set([...record.revokedTokens, ...asked.map(({ token }) => token)]);
    const annotations = {
      ...copy.document.annotations,
      ...(tokens.size > 0 && { [ANNOTATION.revoke]: [...tokens].join(',') }),
      ...(flags.to !== undefined && { [ANNOTATION.successor]: flags.to }),
    };
    const document = { ...copy.document, annotations };
    const outcome = await place.store.write(place.address, copy, document, CALL);
    if (outcome.kind === 'present') return asked;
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
  const asked = await ask(place, flags);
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
