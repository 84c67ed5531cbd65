import { invalid } from '../protocol/errors.ts';
import type { Mode } from '../protocol/wire.ts';
import { type Ask, type Target, addressId, modeOf } from './ask.ts';
import type { Claim } from './claim.ts';
import type { Session } from './session.ts';

/** A claim, and the session that it lives in. */
export interface Member {
  readonly claim: Claim;
  readonly session: Session;
}

interface Ownership {
  readonly mode: Mode;
  /** One for each request of this owner that names the lock. */
  readonly requests: Set<() => void>;
  member?: Member;
}

function ownershipId(owner: string, target: Target): string {
  return JSON.stringify([owner, addressId(target)]);
}

/** Re-entrancy: what each owner holds or waits for. */
export class Owners {
  readonly #ownerships = new Map<string, Ownership>();

  /** Throws if the owner has asked for one of these locks in another mode. */
  check({ owner, locks }: Ask): void {
    if (owner === undefined) return;
    for (const target of locks) {
      const mode = this.#ownerships.get(ownershipId(owner, target))?.mode;
      if (mode && mode !== modeOf(target)) {
        throw invalid('mode', `this owner has "${target.name}" as ${mode}. Release that first.`);
      }
    }
  }

  /** `onGrant` is called when another request wins one of the locks. Returns how to sign off. */
  register({ owner, locks }: Ask, onGrant: () => void): () => void {
    const entries = (owner === undefined ? [] : locks).map((target) => {
      const id = ownershipId(owner ?? '', target);
      const ownership = this.#ownerships.get(id) ?? { mode: modeOf(target), requests: new Set() };
      ownership.requests.add(onGrant);
      this.#ownerships.set(id, ownership);
      return { id, requests: ownership.requests };
    });
    return () => {
      for (const { id, requests } of entries) {
        if (requests.delete(onGrant) && requests.size === 0) this.#ownerships.delete(id);
      }
    };
  }

  /** The owner's claim on `target`, if it stands at this moment. */
  standing(owner: string | undefined, target: Target, now: number): Member | undefined {
    if (owner === undefined) return undefined;
    const member = this.#ownerships.get(ownershipId(owner, target))?.member;
    return member?.claim.stands(now) ? member : undefined;
  }

  granted(owner: string | undefined, member: Member): void {
    if (owner === undefined) return;
    const ownership = this.#ownerships.get(ownershipId(owner, member.claim.spec));
    if (!ownership || ownership.member?.claim.phase === 'held') return;
    ownership.member = member;
    for (const onGrant of Array.from(ownership.requests)) onGrant();
  }
}
