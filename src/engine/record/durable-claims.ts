import { durableHoldOf, grantDurable } from '../../lock/durable.ts';
import type { Holder, LockRecord } from '../../lock/record.ts';
import type { Transaction } from '../../lock/transaction.ts';
import { LockError, invalid } from '../../protocol/errors.ts';
import { LEASE_STORE } from '../../protocol/names.ts';
import type { Claim } from './claim.ts';

/** The durable holds that one write gives, if it succeeds. */
export type DurableGrants = Map<Claim, Holder>;

/** Why `record` allows no durable hold at all, if it doesn't. */
function refusalOf({ policy }: LockRecord, key: string | undefined): LockError | undefined {
  if (policy.maxHoldSeconds !== undefined) {
    return invalid(
      'durable',
      "this lock has maxHoldSeconds, and a durable hold can't be told to yield",
    );
  }
  const store = key === undefined ? LEASE_STORE : (policy.keys?.store ?? LEASE_STORE);
  if (store === LEASE_STORE) return undefined;
  const detail = `this lock's keys are in the store "${store}", where a restart ends every hold`;
  return invalid('durable', detail);
}

function withdrawn(): LockError {
  const detail = 'The owner has released the lock, which also ends its waits.';
  return new LockError('lost', detail, { reason: 'released' });
}

/** One participant's requests for durable holds on one record, by owner. */
export class DurableClaims {
  readonly #byOwner = new Map<string, Set<Claim>>();

  add(claim: Claim): void {
    const owner = claim.spec.durable?.owner;
    if (owner === undefined) return;
    this.#byOwner.set(owner, (this.#byOwner.get(owner) ?? new Set<Claim>()).add(claim));
  }

  forget(claim: Claim): void {
    const owner = claim.spec.durable?.owner;
    const claims = owner === undefined ? undefined : this.#byOwner.get(owner);
    if (claims?.delete(claim) && claims.size === 0) this.#byOwner.delete(owner ?? '');
  }

  /** The waiting claims that `record` rules out, each with the reason. */
  refusals(record: LockRecord, key: string | undefined): Map<Claim, LockError> | undefined {
    if (this.#byOwner.size === 0) return undefined;
    const refusals = new Map<Claim, LockError>();
    const forAll = refusalOf(record, key);
    for (const owner of forAll ? this.#byOwner.keys() : []) {
      for (const claim of this.#waiting(owner)) if (forAll) refusals.set(claim, forAll);
    }
    for (const { durable, owner, mode } of record.state.holders) {
      for (const claim of durable ? this.#waiting(owner) : []) {
        if (claim.spec.mode === mode) continue;
        refusals.set(
          claim,
          invalid('mode', `this owner has the lock as ${mode}. Release that first.`),
        );
      }
    }
    return refusals;
  }

  /** Ends the waits whose entry their owner has released. */
  withdraw({ state }: LockRecord, active: Iterable<Claim>): void {
    for (const claim of this.#byOwner.size > 0 && state.withdrawn ? active : []) {
      if (claim.phase !== 'waiting' || !state.withdrawn?.includes(claim.entryId)) continue;
      claim.fail(withdrawn());
    }
  }

  /**
   * Ends the owner's waits that have no entry, as when the queue is full. Returns the ids of those
   * that a write in flight may yet bring in.
   */
  withdrawUnrecorded(owner: string): string[] {
    const claims = this.#waiting(owner).filter(({ recorded }) => !recorded);
    for (const claim of claims) claim.fail(withdrawn());
    return claims.map(({ entryId }) => entryId);
  }

  /** Gives their hold to the claims whose owner has one in `transaction`, or has been promoted. */
  grant(transaction: Transaction, grants: DurableGrants, mayAsk: (claim: Claim) => boolean): void {
    if (this.#byOwner.size === 0) return;
    for (const { owner } of transaction.holders) {
      for (const claim of this.#waiting(owner)) {
        const terms = claim.spec.durable;
        if (!terms || grants.has(claim) || !mayAsk(claim)) continue;
        const standing = durableHoldOf(transaction.holders, terms.owner);
        if (standing && standing.mode !== claim.spec.mode) continue;
        const hold = grantDurable(transaction, claim.entryId, terms);
        if (!hold) continue;
        if (!standing && terms.minHoldMs) transaction.startMinHold(hold.id, terms.minHoldMs);
        grants.set(claim, hold);
      }
    }
  }

  #waiting(owner: string | undefined): Claim[] {
    const claims = owner === undefined ? undefined : this.#byOwner.get(owner);
    return [...(claims ?? [])].filter(({ phase }) => phase === 'waiting');
  }
}
