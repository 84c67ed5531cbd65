// What every write must respect, stated apart from the production rules that it checks.
import type { Entry, StoredHolder as Holder } from '../../../src/lock/entry.ts';
import type { Policy } from '../../../src/protocol/wire.ts';
import type { Timeline } from '../world/timeline.ts';
import type { Snapshot } from './snapshot.ts';

export interface Write {
  readonly before: Snapshot;
  readonly after: Snapshot;
  /** In the order of granting. */
  readonly granted: readonly Holder[];
}

function precedes(a: Entry, b: Entry, { order }: Policy, last: string | undefined): boolean {
  if (order === 'Priority' && a.priority !== b.priority) return a.priority > b.priority;
  if (order === 'RoundRobin' && a.identity !== b.identity) {
    const place = ({ identity }: Entry) => `${last && identity <= last ? 1 : 0}${identity}`;
    return place(a) < place(b);
  }
  return a.ticket < b.ticket;
}

/** An owner's durable waits become one hold, so the turn may have been that of any of them. */
function waitsServedBy(holder: Holder, { before, after }: Write): Entry[] {
  const served = before.waiters.filter(({ id }) => !after.waiters.some((left) => left.id === id));
  return served.filter(({ owner }) => holder.durable && owner === holder.owner);
}

/** Nobody who waited before the write, and still does, was passed over. */
export function checkOrder(timeline: Timeline, write: Write, policy: Policy): void {
  const { before, after, granted } = write;
  const passed = after.waiters.filter(({ id }) => before.waiters.some((old) => old.id === id));
  let { successor } = before;
  let lastIdentities = new Set([before.lastIdentity]);
  const aheadOf = (turn: Entry, last: string | undefined) =>
    passed.find((waiter) => precedes(waiter, turn, policy, last));
  // These may have had their turn and then joined an older hold, which leaves no grant to see.
  const merged = after.holders
    .filter((holder) => !granted.includes(holder))
    .flatMap((holder) => waitsServedBy(holder, write));
  for (const holder of granted) {
    for (const last of lastIdentities) {
      for (const wait of merged) if (!aheadOf(wait, last)) lastIdentities.add(wait.identity);
    }
    const turns = [holder, ...waitsServedBy(holder, write)];
    if (turns.some(({ identity }) => identity === successor)) {
      timeline.count('outcome: a successor was next');
    } else if (passed.some(({ identity }) => identity === successor)) {
      timeline.fail('successor', `${holder.value} was granted, though ${successor} waited`);
    } else if (policy.order === 'Random') {
      const joins = after.holders[0] !== holder;
      const starved = passed.find((w) => w.mode !== holder.mode && w.ticket < holder.ticket);
      if (joins && starved) timeline.fail('order', `${holder.value} starves ${starved.value}`);
    } else {
      const ahead = turns.flatMap((turn) => [...lastIdentities].map((last) => aheadOf(turn, last)));
      if (ahead.every(Boolean)) {
        timeline.fail('order', `${holder.value} passed ${ahead[0]!.value} (${policy.order})`);
      }
    }
    if (passed.length > 0) timeline.count(`outcome: a choice by ${policy.order}`);
    lastIdentities = new Set(turns.map(({ identity }) => identity));
    successor = undefined;
  }
}

/** Whoever frees a permit hands it on in the same write. */
export function checkNoIdlePermit(timeline: Timeline, { after }: Write, policy: Policy): void {
  const { holders, waiters } = after;
  if (waiters.length === 0 || policy.suspend || after.deleting || after.foreign) return;
  const modes = new Set([...holders, ...waiters].map(({ mode }) => mode));
  const room = modes.size === 1 && (modes.has('shared') || holders.length < policy.permits);
  if (holders.length === 0 || room) timeline.fail('progress', 'a permit idles while some wait');
}

/** Apps write `<app>.x` and `<app>.y` together, as `<token>:<count>`. */
export function checkData(timeline: Timeline, { before, after }: Write): void {
  if (before.data === after.data) return;
  const old: Record<string, string> = JSON.parse(before.data);
  const data: Record<string, string> = JSON.parse(after.data);
  for (const name of Object.keys({ ...old, ...data })) {
    const value = data[name];
    if (value === old[name]) continue;
    const token = value?.split(':')[0];
    const stands = before.holders.some(
      (holder) => holder.token === token && holder.mode === 'exclusive' && !holder.tombstone,
    );
    if (!stands || before.foreign) timeline.fail('data', `no holder wrote ${name}=${value}`);
    if (data[name.replace(/x$/, 'y')] !== data[name.replace(/y$/, 'x')]) {
      timeline.fail('data', `only half of a change landed: ${after.data}`);
    }
  }
}

export function checkMirror(timeline: Timeline, { after }: Write): void {
  if (after.copy.kind === 'absent' || after.foreign) return;
  const { holderIdentity, leaseDurationSeconds = 0 } = after.copy.document.spec;
  const covered = after.holders.every(
    ({ durationMs }) => durationMs <= 1000 * leaseDurationSeconds,
  );
  if (Boolean(holderIdentity) !== after.holders.length > 0 || !covered) {
    timeline.fail('mirror', `spec misleads client-go: ${JSON.stringify(after.copy.document.spec)}`);
  }
}

/** Rule 2 rests on this: an entry is in the record once, and its beat never goes back. */
export function checkBeats(timeline: Timeline, { before, after }: Write): void {
  const beats = new Map([...before.holders, ...before.waiters].map(({ id, beat }) => [id, beat]));
  for (const { id, beat, value } of [...after.holders, ...after.waiters]) {
    if (beat < (beats.get(id) ?? 0)) timeline.fail('beats', `${value} went back to beat ${beat}`);
    beats.set(id, Infinity);
  }
}

/** A holder keeps its token, also when the placeholder of a new key's first grant is filled in. */
export function checkTokens(timeline: Timeline, { before, after }: Write): void {
  for (const { id, token, value } of after.holders) {
    const old = before.holders.find((holder) => holder.id === id);
    if (old && old.token !== token) timeline.fail('fencing', `${value}'s token became ${token}`);
  }
  if (!before.uid && after.holders.length > 0) timeline.count('outcome: a key was made held');
}

/** Only the holder of a declared lock is ever witnessed, and its terms change only with its beat. */
export function checkTerms(timeline: Timeline, { before, after }: Write, isKey: boolean): void {
  const termsOf = ({ durationMs, witnessed, attached }: Entry) =>
    JSON.stringify([durationMs, witnessed, attached]);
  for (const entry of [...after.holders, ...after.waiters]) {
    const old = before.holders.find(({ id }) => id === entry.id);
    const unannounced = old?.beat === entry.beat && termsOf(old) !== termsOf(entry);
    if (unannounced || (entry.witnessed && (!old || isKey || !after.policy))) {
      timeline.fail('terms', `${entry.value} has the terms ${termsOf(entry)}`);
    }
    if (entry.witnessed && old?.beat !== entry.beat) {
      const { witnesses, quorum } = entry.witnessed;
      const some = quorum ? 'a quorum of' : witnesses.length ? 'some' : 'no';
      timeline.count(`outcome: a hold with ${some} witnesses`);
    }
  }
}
