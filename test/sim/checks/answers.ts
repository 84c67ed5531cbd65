import type { Address } from '../../../src/engine/store.ts';
import { PENDING_TOKEN } from '../../../src/lock/entry.ts';
import type { LockError } from '../../../src/protocol/errors.ts';
import type { Data, HoldInfo, LockInfo, Reason } from '../../../src/protocol/wire.ts';
import { type Host, MAX_RATE } from '../world/host.ts';
import type { Timeline } from '../world/timeline.ts';
import type { History } from './history.ts';
import { isTaken } from './snapshot.ts';
import type { Asking, Belief } from './windows.ts';

/** An undisturbed sidecar acts on news within this time. */
const PROMPT_MS = 700;

/** No answer that is due takes longer, however the store behaves. */
const ANSWER_MS = 15_000;

/** Whether what apps are told is true, has a cause, and comes in time. */
export class Answers {
  readonly #timeline: Timeline;
  readonly #history: History;

  constructor(timeline: Timeline, history: History) {
    this.#timeline = timeline;
    this.#history = history;
  }

  /** Returns what to call when the answer, which is due in `dueMs`, has come. */
  expect(host: Host, what: string, dueMs = 0): () => void {
    const since = this.#timeline.now;
    const timer = host.after(dueMs + ANSWER_MS, () => {
      if (host.pausedUntil < since) this.#timeline.fail('answers', `${what} got no answer`);
    });
    return () => timer.cancel();
  }

  refused(asking: Asking, { code, message, fields }: LockError): void {
    const history = this.#history;
    const { targets, askedAt, host } = asking;
    this.#timeline.count(`outcome: ${code}`);
    const wasTaken = (target: Address) =>
      history.of(target).some(({ now, lastTakenAt }) => isTaken(now) || lastTakenAt >= askedAt);
    const policies = targets.flatMap((target) => history.policies(target, askedAt));
    const deleted = targets.some(({ name }) => history.deleted.has(name));
    const lacksKey = targets.some(({ key }) => !key) && policies.some(({ keys }) => keys);
    // One who missed the release can't tell a collection from the deletion of a held Lease.
    const mourns =
      message.includes('vanished') &&
      targets.some((target) => history.of(target).some(({ vanished }) => vanished));
    const causes: Partial<Record<typeof code, boolean>> = {
      busy: targets.some(wasTaken),
      suspended: policies.some(({ suspend }) => suspend),
      unavailable:
        host.troubled || deleted || mourns || history.torn.size > 0 || fields.reason !== undefined,
      forbidden: host.troubled,
      invalid:
        fields.field === 'key' ? deleted || lacksKey : fields.field === 'mode' && !!asking.owner,
    };
    if (!causes[code]) this.#timeline.fail('honesty', `${asking.label} was told: ${message}`);
  }

  /** `own` are the reasons for which the app, or its sidecar, has given cause. */
  ended(belief: Belief, reason: Reason, own: ReadonlySet<Reason>): void {
    const { now } = this.#timeline;
    const history = this.#history;
    const { host, priority, label, targets } = belief.asking;
    const grants = belief.stakes.map(({ grant }) => grant!);
    const deleted = targets.some(({ name }) => history.deleted.has(name));
    const causes: Partial<Record<Reason, boolean>> = {
      expired: host.troubled,
      removed: host.troubled || deleted || grants.some(({ uid }) => history.torn.has(uid)),
      revoked: grants.some(({ revoked }) => revoked),
      preempted: grants.some(({ rivalPriority }) => rivalPriority > priority),
      'max-hold': grants.some(({ at, record }) =>
        history
          .policies(record.address, at)
          .some(({ maxHoldSeconds = Infinity }) => (now - at) * MAX_RATE >= 1000 * maxHoldSeconds),
      ),
      deleted,
    };
    if (!causes[reason] && !own.has(reason)) {
      this.#timeline.fail('honesty', `${label} was told "${reason}" without cause`);
    }
  }

  /** A hold that should have been asked to yield by now was. */
  yieldIsKnown(belief: Belief, info: HoldInfo, grantedAt: number): void {
    const { host, label } = belief.asking;
    if (info.yieldRequested || host.troubled) return;
    for (const { grant } of belief.stakes) {
      const policies = this.#history.policies(grant!.record.address, grant!.at);
      const maxHoldMs = 1000 * Math.max(...policies.map((p) => p.maxHoldSeconds ?? Infinity));
      const dueAt = Math.min(grant!.mustYieldSince, grantedAt + maxHoldMs);
      if (this.#timeline.now > Math.max(dueAt, grantedAt) + PROMPT_MS) {
        this.#timeline.fail('yield', `${label} was never asked to yield`);
      }
    }
  }

  /** The next holder gets all that was written before its grant. */
  dataIsCurrent({ stakes, asking }: Belief, data: Data): void {
    const { record, at } = stakes[0]!.grant!;
    const life = record.data.get(JSON.stringify(data));
    if (!life || life.until < at) this.#timeline.fail('data', `${asking.label} got stale data`);
    if (Object.keys(data).length > 0) this.#timeline.count('outcome: a grant brought data');
  }

  dataLanded({ stakes, asking }: Belief, value: string): void {
    const landed = stakes[0]!.grant!.record.data.keys().some((text) => text.includes(`"${value}"`));
    if (!landed) this.#timeline.fail('data', `${asking.label} was told that ${value} is written`);
  }

  /** To an undisturbed waiter, a dead holder costs one lease duration, and a dead waiter its grace. */
  waitsForTheLiving({ host, label, targets, recordedAt }: Asking): void {
    if (host.troubled || this.#history.torn.size > 0) return;
    for (const { now, beatAt, address } of this.#history.of(targets[0]!)) {
      if (!now.waiters.some(({ value }) => value === label)) continue;
      for (const { id, value, token, durationMs, graceMs, tombstone, attached } of now.holders) {
        const heartbeat = attached && this.#history.of({ name: attached.lease })[0]!;
        const beatsAt = [beatAt.get(id)!, heartbeat?.beatAt.get(attached!.entry) ?? 0];
        if (heartbeat?.vanished) beatsAt.push(heartbeat.changedAt);
        const promotedAt = tombstone ? 0 : this.#history.grant(address, token)!.at;
        const dueAt = Math.max(
          Math.max(recordedAt, ...beatsAt) +
            (attached && !host.isReleased ? attached.durationMs : durationMs),
          Math.max(recordedAt, promotedAt) + graceMs,
        );
        if (this.#timeline.now > dueAt + PROMPT_MS) {
          this.#timeline.fail('progress', `${label} still waits for ${value ?? 'a lock delay'}`);
        }
      }
    }
  }

  /** An undisturbed observer has heard of all but the newest change. */
  isCurrent({ host, label, targets }: Asking, info: LockInfo): void {
    if (host.troubled || this.#history.deleted.size > 0) return;
    for (const { now, changedAt, address } of this.#history.of(targets[0]!)) {
      const listed = now.holders.filter(({ of }) => !now.holders.some(({ id }) => id === of));
      const present = listed.length + now.waiters.length + (now.foreign ? 1 : 0);
      const same =
        JSON.stringify(info.data) === now.data &&
        info.holders.length + info.waiters.length === present;
      // The last release lists a new key's placeholder as it is stored, as the changelog says.
      const shown = info.holders.filter(({ token }) => !host.isReleased || token !== PENDING_TOKEN);
      const unheard = shown.find(
        ({ kind, token }) => kind === 'sidecar' && token && !this.#history.grant(address, token),
      );
      if (unheard) this.#timeline.fail('honesty', `${label} was told of token ${unheard.token}`);
      if (!same && changedAt < this.#timeline.now - 100) {
        this.#timeline.fail('events', `${label} missed a change`);
      }
    }
  }

  /** An undisturbed sidecar exits only when it has freed all that its apps held. */
  leftNothingBehind(host: Host): void {
    if (host.troubled || this.#history.torn.size > 0) return;
    for (const { now, address } of this.#history.records.values()) {
      const left = now.holders.find(
        ({ value, token }) =>
          value?.match(/^[a-z]\d+/)?.[0] === host.name &&
          this.#history.grant(address, token)!.at < this.#timeline.now - PROMPT_MS,
      );
      if (left) this.#timeline.fail('leftover', `${host.name} exits with ${left.value} held`);
    }
  }

  /** A request that has ended, by `endsAt`, leaves nothing held. */
  leavesNothing({ host, label, targets, owner }: Asking, endsAt: number): void {
    const timeline = this.#timeline;
    if (host.troubled || owner) return;
    host.after(Math.max(0, endsAt - timeline.now) + PROMPT_MS, () => {
      for (const { now, address } of targets.flatMap((target) => this.#history.of(target))) {
        const left = now.holders.find(({ value }) => value === label);
        if (!left || host.troubled || this.#history.torn.size > 0) continue;
        if (this.#history.grant(address, left.token)!.at < timeline.now - PROMPT_MS / 2) {
          timeline.fail('leftover', `${label} has ended, and still holds ${address.name}`);
        }
      }
    });
  }
}
