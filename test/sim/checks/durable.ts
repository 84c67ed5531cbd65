// What every write must respect of durable holds and of the history.
import { type PastHold, parseHistory } from '../../../src/lock/history.ts';
import { ANNOTATION } from '../../../src/protocol/names.ts';
import type { Timeline } from '../world/timeline.ts';
import type { Snapshot } from './snapshot.ts';
import type { Write } from './writes.ts';

/** An owner has one durable entry, which no process owns. Only the operator shortens any entry. */
export function checkDurable(timeline: Timeline, { before, after }: Write, byOperator: boolean) {
  const owners = after.holders.filter(({ durable }) => durable).map(({ owner }) => owner);
  if (new Set(owners).size < owners.length) timeline.fail('durable', 'an owner has two permits');
  for (const { id, value, durable, tombstone, durationMs, ...rest } of after.holders) {
    if (durable && (rest.incarnation !== '' || rest.pod || rest.peer || rest.witnessed)) {
      timeline.fail('durable', `${value} is tied to a process`);
    }
    const old = before.holders.find((holder) => holder.id === id);
    if (!old || durationMs >= old.durationMs) continue;
    if (byOperator && (durable || tombstone)) timeline.count('outcome: a wait was counted down');
    else if (byOperator || durable) timeline.fail('durable', `${value} was shortened`);
  }
}

function historyOf({ copy }: Snapshot): string {
  return copy.kind === 'present' ? (copy.document.annotations[ANNOTATION.history] ?? '') : '';
}

/** Each hold that an app was told of enters the history as it ends. `told` has `value#token`. */
export function checkHistory(timeline: Timeline, { before, after }: Write, told: Set<string>) {
  const ended = before.holders.filter(
    ({ id, tombstone, value, token, durable }) =>
      !tombstone &&
      (durable || told.has(`${value}#${token}`)) &&
      !after.holders.some((holder) => holder.id === id),
  );
  for (const { unstarted, beat, value, token } of before.holders) {
    if (unstarted === beat && told.has(`${value}#${token}`)) {
      timeline.fail('history', `${value} has started, and its entry says that it has not`);
    }
  }
  if (historyOf(after).length > 2048) timeline.fail('history', 'it has outgrown 2 KiB');
  // A sidecar forgets a hold that ends while it can't read the record.
  if (timeline.counts.has('fault: unreadable state')) return;
  const past = ended.length > 0 ? parseHistory(historyOf(after)) : [];
  for (const { identity, token, value } of ended) {
    // Whoever removes a new key's first holder may not know its token.
    const mayLack = token === before.pendingToken;
    const isIt = (hold: PastHold) => hold.token === token || (mayLack && !Number(hold.token));
    if (!past.some((hold) => isIt(hold) && hold.identity === identity)) {
      timeline.fail('history', `${value} has ended, and left no trace`);
    }
  }
}
