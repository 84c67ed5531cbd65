import { shuttingDown } from '../../protocol/errors.ts';
import { soonest } from '../alarm.ts';
import type { Time } from '../context.ts';
import type { Signed } from '../peers.ts';
import type { Claim } from './claim.ts';
import { type RecordEvent, note } from './events.ts';
import type { Message, Notice, Write } from './outbox.ts';
import { closeAt, createsKey, needsTurn, readAt, watchAt } from './schedule.ts';
import type { RecordState } from './state.ts';

interface Calls {
  /** At most one write and one read are in flight. Each ends with an event. */
  readonly write?: Write | undefined;
  readonly read?: { readonly timeoutMs: number } | undefined;
  /** Open a watch, in place of the one that is open. */
  readonly watch?: boolean | undefined;
  /** When to step again if nothing happens. */
  readonly wakeAt: number;
}

export interface Effects extends Calls {
  readonly messages: readonly Message<Claim>[];
  /** The reply to a `message` event. */
  readonly reply: Signed | undefined;
  readonly notices: readonly Notice<Claim>[];
  /** The record is given up for good. */
  readonly closed: boolean;
}

/** Brings the claims and the open questions up to date. Returns whether a refusal needs a read. */
function review(state: RecordState, now: number): boolean {
  const { record, refusal, cache, source, link, claims, reads, releases } = state;
  const { address } = cache;
  const copy = cache.copy?.kind === 'present' ? cache.copy : undefined;
  const view = record && { address, record, copy, policyReadAt: source.policyReadAt, link, now };
  claims.update(view, source.epoch, now);
  if (record) claims.announceRecorded(record);
  const needsRead =
    claims.anyWaiting && claims.turnAway(claims.refusals(record, refusal, address.key), cache, now);
  claims.dropUnsent(now);
  reads.review(now);
  releases.review(cache, now);
  return needsRead;
}

function decide(state: RecordState, time: Time): Calls {
  const { record, others, cache, claims, reads, releases, writer, witness, outbox } = state;
  const { now } = time;
  // Whoever gets an answer in this step must find the driver open, however long it took.
  if (reads.size + releases.size > 0) state.usedAt = now;
  state.link?.observe(cache, time.watchedUpTo);
  const needsRead = review(state, now);
  if (!state.link?.isNeeded(cache, claims.active)) state.link = undefined;
  if (outbox.notices.some(({ kind }) => kind === 'claim')) state.usedAt = now;

  const { engaged } = state;
  if (engaged || state.usedAt === now) state.unusedCopies = 0;
  state.takesPart ||= engaged || witness.isNamedIn(record);
  witness.stopPromising(others, now);
  state.turn = needsTurn(state, now) ? (state.turn ?? 'wanted') : undefined;
  const mayWrite = state.takesPart && state.turn !== 'wanted';
  let write: Write | undefined;
  if (createsKey(state)) write = writer.create(time);
  else if (record && mayWrite) write = writer.next(record, others, state.refusal, time);

  const nextRead = readAt(state, others, needsRead, now);
  if (nextRead <= now) state.readAt = now;
  const read =
    nextRead <= now
      ? { timeoutMs: cache.start('read', reads.timing ?? claims.timing, now) }
      : undefined;

  const nextWatch = watchAt(state, others);
  if (nextWatch <= now) cache.startWatch();

  const end = closeAt(state, others);
  if (end <= now) state.closedBy = shuttingDown;
  const nextWrite = state.takesPart ? writer.wakeAt(others, now) : Infinity;
  const nextAnswer = Math.min(claims.wakeAt(now), reads.wakeAt(now), releases.wakeAt(now));
  const wakeAt = soonest(now, nextWrite, nextRead, nextWatch, end, nextAnswer);
  return { write, read, watch: nextWatch <= now, wakeAt };
}

/**
 * Everything that one record's driver decides, after the `events` since the last step. It changes
 * `state` and nothing else: it does no I/O, reads no clock and calls nobody back.
 */
export function step(state: RecordState, events: readonly RecordEvent[], time: Time): Effects {
  const { cache, claims, reads, releases, writer, outbox } = state;
  const { now } = time;
  let reply: Signed | undefined;
  for (const event of events) {
    const { copy } = cache;
    const { unsure } = writer;
    reply = note(state, event, time) ?? reply;
    if (cache.copy !== copy) state.unusedCopies += 1;
    if (cache.copy !== copy && state.observers > 0)
      outbox.notices.push({ kind: 'record', record: state.record });
    // A write may land even after the read that looked for it, so the driver lingers from that read.
    if (unsure && !writer.unsure) state.usedAt = now;
  }
  let calls = state.closedBy ? undefined : decide(state, time);
  const { closedBy } = state;
  if (closedBy) {
    // Holds are lost, and waits and observers start over.
    calls = undefined;
    reads.close(closedBy);
    releases.close(closedBy);
    for (const claim of [...claims.all()]) {
      claim.end('removed', now);
      claims.forget(claim, now);
    }
  }
  const { write, read, watch, wakeAt = Infinity } = calls ?? {};
  const messages = outbox.messages.splice(0);
  const notices = outbox.notices.splice(0);
  return { write, read, watch, wakeAt, messages, reply, notices, closed: closedBy !== undefined };
}
