import { encode } from '../lock/codec.ts';
import type { LockRecord } from '../lock/record.ts';
import type { HolderClock } from '../lock/sightings.ts';
import { startingWindowMs } from '../lock/timing.ts';
import type { Agenda } from './alarm.ts';
import type { Claims } from './claims.ts';
import type { Context } from './context.ts';
import type { Governor } from './governor.ts';
import type { Inquiries } from './inquiries.ts';
import type { Manners } from './manners.ts';
import { type Plan, planWrite } from './plan.ts';
import type { Replica } from './replica.ts';

export interface WriterParts {
  readonly context: Context;
  readonly replica: Replica;
  readonly governor: Governor;
  readonly claims: Claims;
  readonly inquiries: Inquiries;
  readonly manners: Manners;
  /** Called when a write has ended, however it did. */
  readonly wake: () => void;
}

const RENEWAL_RESULT = { present: 'ok', conflict: 'conflict', failed: 'error' } as const;

/** Decides whether one record is written now, and keeps at most one write in flight. */
export class Writer {
  /** Set on shutdown: leaving the queue no longer waits for a slow holder. */
  hurried = false;
  /** A write that carried an entry may still land, and nothing has been heard since. */
  unsureSinceCall: number | undefined;
  readonly #parts: WriterParts;

  constructor(parts: WriterParts) {
    this.#parts = parts;
  }

  get ready(): boolean {
    const { writing, outdatedAt } = this.#parts.replica;
    return writing === undefined && outdatedAt === undefined;
  }

  /** A new record is made empty, and granted by the next write, whose version gives the token. */
  create(agenda: Agenda): void {
    const { replica } = this.#parts;
    if (this.ready && agenda.due(replica.writes.retryAt)) void this.#send(undefined, undefined);
  }

  /** `others` are the holders that aren't this participant's. */
  advance(
    record: LockRecord,
    others: readonly HolderClock[],
    refused: boolean,
    agenda: Agenda,
  ): void {
    const { context, replica, claims, inquiries, manners } = this.#parts;
    const { copy } = replica;
    if (replica.outdatedAt !== undefined && replica.reads.last) {
      // The next write waits for a read, and reads fail.
      claims.giveUpOnWrites(() => inquiries.outage(), replica.reads.failures);
    }
    if (!copy || !this.ready) return;
    if (!agenda.due(replica.quietUntil)) {
      claims.announce(record, claims.all);
      inquiries.refuse(replica.confirmed.number, record, () => true);
      return;
    }
    const vouched = this.#vouched(record, agenda);
    const admitted = vouched && !refused;
    const plan = planWrite({
      record,
      claims: [...claims.all],
      incarnation: context.incarnation,
      expired: others.filter((holder) => agenda.due(holder.expiresAt)).map(({ id }) => id),
      mayPromote: vouched,
      admission: !admitted ? 'no' : manners.mayJoin(record, agenda) ? 'queue' : 'now',
      agenda,
      write: {
        version: copy.version,
        wallMs: context.clock.wallMs(),
        random: () => context.random.fraction(),
        newId: () => context.random.id(),
      },
    });
    // A request that was never tried isn't known to be blocked.
    const blocked = admitted ? plan.blocked : new Set<never>();
    const holderIsLate = !this.hurried && others.some((holder) => holder.overdueAt <= agenda.now);
    if (plan.need === 'none' || (plan.need === 'can-wait' && holderIsLate)) {
      replica.writes.reset();
      claims.announce(record, blocked);
      inquiries.refuse(replica.confirmed.number, record, (claim) => blocked.has(claim));
    } else if (copy.kind === 'absent') {
      this.create(agenda);
    } else if (agenda.due(replica.writes.retryAt) && manners.mayWrite(agenda)) {
      void this.#send({ ...plan, blocked }, plan.draft.finish());
    }
  }

  /** Whether the policy is recent enough to grant by, and a grant that was made now could start. */
  #vouched(record: LockRecord, agenda: Agenda): boolean {
    const ageMs = agenda.now - this.#parts.governor.vouchedAt;
    return ageMs < 1.5 * startingWindowMs(1000 * record.policy.leaseDurationSeconds);
  }

  async #send(plan: Plan | undefined, next: LockRecord | undefined): Promise<void> {
    const { context, replica, claims, inquiries, wake } = this.#parts;
    const base = replica.copy;
    const document = next && base?.kind === 'present' ? encode(next, base.document) : undefined;
    const renews = plan?.beats.some((claim) => claim.phase === 'held');
    for (const claim of plan?.beats ?? []) claim.sending(context.clock.now());
    const written = replica.write(document, claims.pace());
    const call = replica.calls;
    const outcome = await written;
    if (renews) {
      context.emit({
        type: 'renewal',
        lock: replica.address.name,
        result: RENEWAL_RESULT[outcome.kind],
      });
    }
    if (outcome.kind === 'failed') {
      if (plan && outcome.code === 'unavailable') this.unsureSinceCall = replica.calls;
      claims.giveUpOnWrites(() => inquiries.outage(), replica.writes.failures);
    } else if (outcome.kind === 'present' && plan && next) {
      inquiries.refuse(call, next, (claim) => plan.blocked.has(claim));
      const joined = new Set(plan.beats);
      const left = [...plan.blocked].filter((claim) => !joined.has(claim) && !claim.recorded);
      if (left.length > 0) claims.announce(next, new Set(left));
    }
    wake();
  }
}
