import { describeHolders } from '../lock/describe.ts';
import type { LockRecord } from '../lock/record.ts';
import { LockError } from '../protocol/errors.ts';
import type { Agenda } from './alarm.ts';
import { toLockError } from './backoff.ts';
import type { Claim } from './claim.ts';
import type { Replica } from './replica.ts';

/** How long an answer waits for the store before it is `unavailable`. */
export const PATIENCE_MS = 5000;

/** One failure may be only a kept-alive connection that had gone stale. */
const FAILURES_FOR_AN_OUTAGE = 2;

interface Inquiry {
  /** Only a later call than this one can answer it. */
  readonly afterCall: number;
  readonly deadline: number;
  /** With a claim it asks "is this one still blocked?", and ends in silence on its grant. */
  readonly claim: Claim | undefined;
  readonly answer: (error?: LockError) => void;
}

/** Why a request that `record` blocks can't be granted. */
export function explainBlock(name: string, record: LockRecord): LockError {
  const holders = describeHolders(record);
  if (record.policy.suspend) {
    const detail = `"${name}" is suspended: nothing is granted until spec.suspend is false.`;
    return new LockError('suspended', detail, { holders });
  }
  if (holders.length > 0) {
    const names = [...new Set(holders.map((holder) => holder.identity))].slice(0, 3).join(', ');
    const state = holders.every(({ kind }) => kind === 'lock-delay')
      ? 'is pausing for its lockDelaySeconds'
      : `is held by ${names}`;
    const detail = `"${name}" ${state}. Try again, or raise waitSeconds to queue for it.`;
    return new LockError('busy', detail, { holders });
  }
  const detail = record.deleting
    ? `"${name}" is being deleted. Try again when it is gone.`
    : `"${name}" vanished after it was seen held, so its holder may be at work. Try again shortly.`;
  return new LockError('unavailable', detail);
}

/** Questions that only a consistent view of the record may answer. */
export class Inquiries {
  readonly #replica: Replica;
  readonly #open = new Set<Inquiry>();

  constructor(replica: Replica) {
    this.#replica = replica;
  }

  get size(): number {
    return this.#open.size;
  }

  add(claim: Claim | undefined, deadline: number, answer: Inquiry['answer']): void {
    this.#open.add({ afterCall: this.#replica.calls, deadline, claim, answer });
    this.#replica.reads.hurry();
    this.#replica.writes.hurry();
  }

  /** Whether some inquiry has no call, finished or in flight, that could answer it. */
  needRead(): boolean {
    const covered = Math.max(this.#replica.confirmed.number, this.#replica.writing ?? 0);
    return this.#open.values().some((inquiry) => inquiry.afterCall >= covered);
  }

  /** Answers those that need only a fresh view, and those that have waited in vain. */
  review(agenda: Agenda): void {
    for (const inquiry of this.#open) {
      if (inquiry.claim && inquiry.claim.phase !== 'waiting') {
        this.#open.delete(inquiry);
      } else if (!inquiry.claim && this.#replica.confirmed.number > inquiry.afterCall) {
        this.#answer(inquiry);
      } else if (this.#hasFailed(inquiry) || agenda.due(inquiry.deadline)) {
        this.#answer(inquiry, this.outage());
      }
    }
  }

  /** `record` was current at some time after `call` was sent, and it blocks `blocked`. */
  refuse(call: number, record: LockRecord, blocked: (claim: Claim) => boolean): void {
    for (const inquiry of this.#open) {
      const { claim, afterCall } = inquiry;
      if (claim?.phase === 'waiting' && call > afterCall && blocked(claim)) {
        this.#answer(inquiry, explainBlock(claim.spec.name, record));
      }
    }
  }

  /** As `failAll`, but in silence for claims: their waits ask again elsewhere. */
  abandon(error: LockError): void {
    for (const inquiry of this.#open) if (inquiry.claim) this.#open.delete(inquiry);
    this.failAll(error);
  }

  failAll(error: LockError): void {
    for (const inquiry of this.#open) this.#answer(inquiry, error);
  }

  outage(): LockError {
    const { failure, address } = this.#replica;
    if (failure) return toLockError(failure);
    return new LockError('unavailable', `The store of "${address.name}" did not answer in time.`);
  }

  #hasFailed({ afterCall }: Inquiry): boolean {
    return [this.#replica.reads, this.#replica.writes].some(
      ({ last, lastCall, failures }) =>
        last &&
        lastCall > afterCall &&
        (failures >= FAILURES_FOR_AN_OUTAGE || last.code !== 'unavailable'),
    );
  }

  #answer(inquiry: Inquiry, error?: LockError): void {
    this.#open.delete(inquiry);
    inquiry.answer(error);
  }
}
