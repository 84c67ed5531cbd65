import { addressId } from '../../../src/engine/store.ts';
import type { Address, Copy } from '../../../src/engine/store.ts';
import { DEFAULT_POLICY } from '../../../src/lock/policy.ts';
import { isHeartbeatName } from '../../../src/protocol/names.ts';
import type { Policy } from '../../../src/protocol/wire.ts';
import type { Plan } from '../plan.ts';
import type { Author, Server } from '../world/server.ts';
import type { Timeline } from '../world/timeline.ts';
import { checkAttachments } from './heartbeats.ts';
import { checkKeyText } from './key-text.ts';
import { checkDurable, checkHistory } from './durable.ts';
import { Shards } from './shards.ts';
import { type Snapshot, describe, isTaken, snapshot } from './snapshot.ts';
import {
  type Write,
  checkBeats,
  checkData,
  checkMirror,
  checkNoIdlePermit,
  checkOrder,
  checkTerms,
  checkTokens,
} from './writes.ts';

/** The grants of one write, which share a token. */
export interface Grant {
  readonly record: RecordHistory;
  readonly token: bigint;
  readonly uid: string | undefined;
  readonly at: number;
  readonly permits: number;
  readonly policy: Policy;
  revoked: boolean;
  /** The names of the Leases of the heartbeats that its holders were attached to. */
  readonly heartbeats: Set<string>;
  /** The highest priority that waited, under pre-emption, while it stood. */
  rivalPriority: number;
  /** Since when the record has plainly asked it to yield. */
  mustYieldSince: number;
}

/** All that one record has been, in true time. */
export class RecordHistory {
  readonly server: Server;
  readonly address: Address;
  now: Snapshot = snapshot({ kind: 'absent', version: 0n });
  lastToken = 0n;
  lastTakenAt = -Infinity;
  changedAt = 0;
  /** It was removed at some time after it was held. */
  vanished = false;
  /** When each entry's beat last changed. */
  readonly beatAt = new Map<string, number>();
  /** When each value of the data was first and last current. */
  readonly data = new Map([['{}', { from: 0, until: Infinity }]]);

  constructor(server: Server, address: Address) {
    this.server = server;
    this.address = address;
  }
}

interface Era {
  readonly policy: Policy;
  until: number;
}

/** Follows every write, checks it, and keeps the facts by which answers to apps are judged. */
export class History {
  readonly records = new Map<string, RecordHistory>();
  /** The uids of Leases without a finalizer that were deleted while held. */
  readonly torn = new Set<string | undefined>();
  /** Locks that were under deletion at some time. */
  readonly deleted = new Set<string>();
  /** Requests that lost their place in a record at some time. */
  readonly displaced = new Set<string | undefined>();
  /** `label#token` of each hold that an app was told of. */
  readonly told = new Set<string>();
  readonly snapshots = new Map<Copy, Snapshot>();
  readonly shards: Shards;
  readonly #timeline: Timeline;
  readonly #plan: Plan;
  readonly #grants = new Map<string, Grant>();
  readonly #eras = new Map<string, Era[]>();

  constructor(timeline: Timeline, plan: Plan, servers: readonly Server[]) {
    this.#timeline = timeline;
    this.#plan = plan;
    this.shards = new Shards(timeline);
    for (const name of plan.locks) {
      this.#eras.set(name, [{ policy: plan.policy ?? DEFAULT_POLICY, until: Infinity }]);
    }
    for (const server of servers) {
      server.onChange = (address, copy, author) => this.#change(server, address, copy, author);
    }
  }

  grant(address: Address, token: string): Grant | undefined {
    return this.#grants.get(`${addressId(address)}#${token}`);
  }

  /** One for each store that has had this address. */
  of(address: Address): RecordHistory[] {
    return [...this.records.values()].filter(
      (record) => record.address.name === address.name && record.address.key === address.key,
    );
  }

  /** The policies that may rule `address` from `since` on. A key's lags behind its lock's. */
  policies({ name, key }: Address, since: number): Policy[] {
    const from = key === undefined ? since : since - this.#plan.longestMs;
    return this.#eras.get(name)!.flatMap(({ policy, until }) => (until > from ? [policy] : []));
  }

  #change(server: Server, address: Address, copy: Copy, author: Author): void {
    const timeline = this.#timeline;
    const id = `${server.name}:${addressId(address)}`;
    const record = this.records.get(id) ?? new RecordHistory(server, address);
    const before = record.now;
    const after = snapshot(copy, before);
    this.records.set(id, record);
    this.snapshots.set(copy, after);
    record.now = after;
    record.changedAt = timeline.now;
    timeline.trace?.(author.name, `=> ${addressId(address)} ${describe(after)}`);

    if (isTaken(before)) record.lastTakenAt = timeline.now;
    if (isTaken(before) && copy.kind === 'absent' && !isHeartbeatName(address.name))
      this.torn.add(before.uid);
    record.vanished ||= copy.kind === 'absent' && record.lastTakenAt > -Infinity;
    if (after.deleting) this.deleted.add(address.name);
    if (after.data !== before.data) {
      record.data.get(before.data)!.until = timeline.now;
      record.data.set(after.data, { from: timeline.now, until: Infinity });
    }
    const isHeartbeat = isHeartbeatName(address.name);
    if (
      address.key === undefined &&
      !isHeartbeat &&
      (author.kind === 'admin' || copy.kind === 'absent')
    ) {
      this.#notePolicy(address.name, after.policy ?? DEFAULT_POLICY);
    }
    const [were, are] = [before, after].map(({ holders, waiters }) => [...holders, ...waiters]);
    for (const { id, value } of were!) {
      if (!are!.some((entry) => entry.id === id)) this.displaced.add(value);
    }
    for (const { id, beat } of are!) {
      if (!were!.some((old) => old.id === id && old.beat === beat))
        record.beatAt.set(id, timeline.now);
    }

    if (isHeartbeat) return checkBeats(timeline, { before, after, granted: [] });

    if (
      after.holders.some(({ id, tombstone }) => tombstone && record.beatAt.get(id) === timeline.now)
    ) {
      timeline.count('outcome: a lock delay');
    }

    const granted = after.holders.filter(
      ({ id, tombstone, durable }) =>
        !tombstone && !before.holders.some((old) => old.id === id || old.id === durable?.formerId),
    );
    const followsRules = author.kind !== 'admin' && author.kind !== 'client-go' && !author.patches;
    if (followsRules && copy.kind === 'present') {
      this.#check(record, { before, after, granted }, author);
    }
    this.#noteDemands(record);
  }

  #notePolicy(name: string, policy: Policy): void {
    const eras = this.#eras.get(name)!;
    const last = eras.at(-1)!;
    if (JSON.stringify(last.policy) === JSON.stringify(policy)) return;
    last.until = this.#timeline.now;
    eras.push({ policy, until: Infinity });
  }

  #check(record: RecordHistory, write: Write, author: Author): void {
    const timeline = this.#timeline;
    const { address } = record;
    const { before, after, granted } = write;
    const isKey = address.key !== undefined;
    // The operator reads a key's lock just before it writes, but may be paused in between.
    const since = !isKey ? timeline.now : author.kind === 'operator' ? 0 : author.sentAt!;
    const policies = this.policies(address, since);
    const policy = policies.at(-1)!;
    if (before.garbage) timeline.fail('garbage', 'a state that nobody can read was overwritten');
    checkBeats(timeline, write);
    checkTerms(timeline, write, isKey);
    checkTokens(timeline, write);
    checkAttachments(timeline, write, isKey && record.server.name === 'kubernetes', author);
    checkMirror(timeline, write);
    checkDurable(timeline, write, author.kind === 'operator');
    checkHistory(timeline, write, this.told);
    checkData(timeline, write);
    checkKeyText(timeline, write, address.key, { policies, author });
    if (!isKey) checkNoIdlePermit(timeline, write, policy);
    if (this.#plan.group) this.shards.checkWrite(before, after);
    if (!granted[0]) return;

    if (policies.length === 1) checkOrder(timeline, write, policy);
    if (policies.every(({ suspend }) => suspend)) timeline.fail('suspend', 'a grant was made');
    if (after.deleting) timeline.fail('deletion', 'a grant was made');
    const token = BigInt(granted[0].token);
    if (token <= record.lastToken || granted.some((other) => BigInt(other.token) !== token)) {
      timeline.fail('fencing', `token ${token} follows ${record.lastToken}`);
    }
    record.lastToken = token;
    this.#grants.set(`${addressId(address)}#${token}`, {
      record,
      token,
      uid: after.uid,
      at: timeline.now,
      permits: Math.max(...policies.map(({ permits }) => permits)),
      policy,
      revoked: false,
      heartbeats: new Set(),
      rivalPriority: -Infinity,
      mustYieldSince: Infinity,
    });
  }

  #noteDemands({ address, now: record }: RecordHistory): void {
    const { now } = this.#timeline;
    const policies = this.policies(address, address.key === undefined ? now : 0);
    const preempts = policies.some((policy) => policy.preemptionPolicy !== 'Never');
    const rival = Math.max(...(preempts ? record.waiters : []).map(({ priority }) => priority));
    const plain = address.key === undefined && !policies[0]!.suspend && !record.successor;
    for (const holder of record.holders) {
      const grant = holder.tombstone ? undefined : this.grant(address, holder.token);
      if (!grant) continue;
      if (holder.attached) grant.heartbeats.add(holder.attached.lease);
      grant.revoked ||= record.revoked.includes(holder.token);
      grant.rivalPriority = Math.max(grant.rivalPriority, rival);
      const outranked =
        plain &&
        policies[0]!.permits === 1 &&
        record.holders.every(
          ({ mode, priority, durable, minHold }) =>
            mode === 'exclusive' && priority < rival && !durable && !minHold,
        );
      const must = grant.revoked || record.deleting || outranked;
      grant.mustYieldSince = must ? Math.min(grant.mustYieldSince, now) : Infinity;
    }
  }
}
