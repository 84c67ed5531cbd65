// Reports each hold that the operator sees end, and each that a person revokes.
import { KeyHistory } from '../engine/key-history.ts';
import type { KubeClient } from '../kube/client.ts';
import { isRevoked, whoRevoked } from '../lock/demands.ts';
import { type Holder, isTombstone, isUnstarted, knownToken } from '../lock/entry.ts';
import { type PastHold, addedTo, parseHistory, shortened } from '../lock/history.ts';
import type { LockRecord } from '../lock/record.ts';
import { isPartial, tokenOf } from '../lock/votes.ts';
import { splitLeaseName } from '../protocol/names.ts';
import { LeaseStore } from '../stores/lease/store.ts';
import { REVOKER } from './failover.ts';
import { LEASE_TYPE, keyOf } from './resource.ts';
import type { Context } from './runtime/caches.ts';
import type { EventRecorder, LockEvent } from './runtime/events.ts';
import { type LeaseView, keyTextOf, parentOf } from './runtime/lease-view.ts';

/** Either may lack the token, if the hold was the first of a key. */
function isOf(hold: PastHold, holder: Holder): boolean {
  const [listed, held] = [hold.token && knownToken(hold.token), knownToken(tokenOf(holder))];
  return hold.identity === shortened(holder.identity) && (!listed || !held || listed === held);
}

/** The holds that have ended between two versions of a record, the oldest first. */
function endedBetween(before: LockRecord, after: LockRecord, wallMs: number): PastHold[] {
  const added = addedTo(before.history, after.history);
  const listed = parseHistory(added).toReversed();
  if (added === '' || added !== after.history) return listed;
  // One write can end more holds than the history has room for.
  const unlisted = before.state.holders.filter((holder) => {
    if (isTombstone(holder) || isUnstarted(holder) || isPartial(holder)) return false;
    if (after.state.holders.some(({ id }) => id === holder.id)) return false;
    return !listed.some((hold) => isOf(hold, holder));
  });
  const end = { endTime: new Date(wallMs).toISOString(), ending: 'unknown' };
  return [
    ...unlisted.map(({ identity, owner, heldFor, token, acquireTime }) => ({
      ...{ identity, owner: owner ?? heldFor, token: knownToken(token), acquireTime },
      ...end,
    })),
    ...listed,
  ];
}

function sentence(by: string | undefined, deed: string, reason: string | undefined): string {
  return `${by ?? 'Someone'} ${deed}${reason ? `: ${reason}` : '.'}`.toWellFormed();
}

export class HoldLog {
  readonly #context: Context;
  readonly #events: EventRecorder;
  readonly #client: KubeClient;
  readonly #keyHistories = new Map<string, KeyHistory>();

  constructor(context: Context, events: EventRecorder, client: KubeClient) {
    this.#context = context;
    this.#events = events;
    this.#client = client;
  }

  /** Call it while leading, when `view` has taken in a newer version than `before`. */
  observe(view: LeaseView, before: Pick<LeaseView, 'copy' | 'record'>): void {
    const { caches, clock, log } = this.#context;
    const { lease, record } = view;
    if (!record || !before.record) return;
    const revoked = record.state.holders.filter(
      (holder) => isRevoked(record, holder) && !isPartial(holder),
    );
    if (record.history === before.record.history && revoked.length === 0) return;
    const parent = parentOf(lease);
    const lock = parent ?? keyOf(lease);
    const key = keyTextOf(view, caches.views.get(lock));
    const { name, keyHash } = splitLeaseName(lease.metadata.name);
    const ofKey = keyHash ? `, key ${key ? JSON.stringify(key) : keyHash.slice(0, 8)}` : '';
    const report = (event: LockEvent): void => {
      const declared = caches.locks.get(lock);
      if (declared) this.#events.record(declared, event);
      else this.#events.record(lease, event, LEASE_TYPE);
    };

    for (const holder of revoked) {
      const earlier = before.record.state.holders.find(({ id }) => id === holder.id);
      const by = whoRevoked(record, holder);
      if (by === REVOKER || (earlier && isRevoked(before.record, earlier))) continue;
      const deed = `asked ${holder.identity} (token ${knownToken(tokenOf(holder)) ?? 'none'}${ofKey}) to yield`;
      report({
        type: 'Normal',
        reason: 'Revoked',
        message: sentence(by, deed, holder.revokeReason),
      });
    }
    for (const hold of endedBetween(before.record, record, clock.wallMs())) {
      log.info({ lock, ...hold, key, keyHash }, 'hold ended');
      if (hold.ending !== 'forced') continue;
      const deed = `removed ${hold.identity} (token ${hold.token ?? 'none'}${ofKey}) by force`;
      const message = sentence(hold.revokedBy, deed, hold.reason);
      report({ type: 'Warning', reason: 'Forced', message });
    }
    if (parent === undefined) return;
    // This covers the operator's own removals, and sidecars that died before they could note one.
    const { namespace = '' } = lease.metadata;
    const history =
      this.#keyHistories.get(namespace) ??
      new KeyHistory(new LeaseStore(this.#client, namespace), clock);
    this.#keyHistories.set(namespace, history);
    history.note(name, before.copy.document, view.copy.document);
  }

  close(): void {
    for (const history of this.#keyHistories.values()) history.close();
  }
}
