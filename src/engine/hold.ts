import { type LockError, invalid, lost } from '../protocol/errors.ts';
import type { DataPatch, HoldInfo, Reason } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import type { Ask } from './ask.ts';
import type { Claim, ClaimUser } from './claim.ts';
import type { Context } from './context.ts';
import type { Member } from './owners.ts';

/** In floating point, `now + 2000 - now` can fall just short of 2000. */
const ROUNDING_MS = 1e-6;

export interface HoldListener {
  renewed(): void;
  yielded(): void;
  ended(reason: Reason): void;
}

/** What the app was granted under one id. It keeps account of every window that it gives out. */
export class Hold {
  readonly id: string;
  /** Set once it has ended, and never unset. */
  endReason: Reason | undefined;

  readonly #context: Context;
  readonly #ask: Ask;
  readonly #members: readonly Member[];
  readonly #first: Claim;
  readonly #listener: HoldListener;
  readonly #ttl: Alarm;
  readonly #grantedAt: number;
  #ttlEndsAt = Infinity;
  #promisedUntil = -Infinity;

  constructor(context: Context, ask: Ask, members: readonly Member[], listener: HoldListener) {
    const [first] = members;
    if (!first) throw new Error('a hold needs a claim');
    this.#context = context;
    this.#ask = ask;
    this.#members = members;
    this.#first = first.claim;
    this.#listener = listener;
    this.id = context.random.id();
    this.#grantedAt = context.clock.now();
    this.#ttl = new Alarm(context.clock, () => {
      if (this.remainingMs() > 0) this.#ttl.set(this.#ttlEndsAt);
    });
  }

  get token(): string {
    return this.#first.token;
  }

  /** The names of its locks, each once. */
  get locks(): string[] {
    return [...new Set(this.#members.map(({ claim }) => claim.spec.name))];
  }

  /** The grace period that ends first. */
  get yielding(): Claim['yielding'] {
    let soonest: Claim['yielding'];
    for (const { claim } of this.#members) {
      if (claim.yielding && claim.yielding.endsAt < (soonest?.endsAt ?? Infinity)) {
        soonest = claim.yielding;
      }
    }
    return soonest;
  }

  start(askedAt: number): void {
    const waitedMs = this.#grantedAt - askedAt;
    for (const { claim } of this.#members) {
      claim.use(this.#user);
      this.#context.emit({ type: 'granted', lock: claim.spec.name, token: claim.token, waitedMs });
    }
    this.#startTtl();
  }

  /** By the clock at this moment; 0 once it has ended. It promises nothing: see `lend`. */
  remainingMs(): number {
    const now = this.#context.clock.now();
    return Math.max(0, this.#validUntil(now) - now);
  }

  /**
   * Gives the app a window, which keeps the lock from being freed until it ends. `receivedAt` is
   * when its request arrived. Returns nothing if the hold has ended.
   */
  lend(receivedAt: number, longestMs = Infinity): HoldInfo | undefined {
    const now = this.#context.clock.now();
    const validUntil = Math.min(this.#validUntil(now), now + longestMs);
    if (this.endReason) return undefined;
    this.#promisedUntil = Math.max(this.#promisedUntil, validUntil);
    const { spec, token, data } = this.#first;
    return {
      id: this.id,
      lock: spec.name,
      key: spec.key ?? null,
      mode: spec.mode,
      token,
      validForMs: Math.floor(validUntil - now + ROUNDING_MS),
      validUntilMs: Math.floor(validUntil - receivedAt),
      yieldRequested: this.yielding !== undefined,
      data,
      locks: this.#ask.isSet ? this.#members.map(({ claim }) => describeMember(claim)) : undefined,
    };
  }

  renewTtl(): void {
    if (this.remainingMs() === 0 || this.#ask.ttlSeconds === undefined) return;
    this.#startTtl();
    this.#listener.renewed();
  }

  async patchData(patch: DataPatch): Promise<void> {
    if (this.remainingMs() === 0) throw lost(this.endReason ?? 'unknown');
    if (this.#members.length > 1) {
      throw invalid(
        'id',
        'the locks of a set have no data in common. Hold one lock to write its data.',
      );
    }
    if (this.#first.spec.mode !== 'exclusive') {
      throw invalid('mode', 'only an exclusive hold may change the data');
    }
    await this.#first.patch(patch).catch((error: LockError) => {
      throw error.code === 'lost' && this.endReason ? lost(this.endReason) : error;
    });
  }

  /** With no `graceMs`, each lock's policy sets the grace period. */
  askToYield(reason: Reason, graceMs?: number): void {
    for (const { claim } of this.#members) if (!this.endReason) claim.askToYield(reason, graceMs);
  }

  /** The app is done with it. Resolves when a new request would find the locks free. */
  async release(): Promise<void> {
    if (this.remainingMs() === 0) return;
    this.#end('released', -Infinity, true);
    await Promise.all(this.#members.map(({ claim, session }) => session.freed(claim)));
  }

  /** The app closed its stream, or died: its windows are void, but its writes may be in flight. */
  abandon(): void {
    if (this.remainingMs() > 0) this.#end('released', -Infinity, false);
  }

  /** Ends it without the app's consent. The locks stay taken until its windows have ended. */
  lose(reason: Reason): void {
    this.#end(reason, this.#promisedUntil, false);
  }

  readonly #user: ClaimUser = (event, claim) => {
    if (event.type === 'renewed') {
      this.#listener.renewed();
    } else if (event.type === 'lost') {
      this.lose(
        this.#ttlEndsAt <= Math.min(claim.validUntil, this.#context.clock.now())
          ? 'ttl'
          : event.reason,
      );
    } else if (event.type === 'yield' && claim.yielding) {
      this.#context.emit({ type: 'yield', lock: claim.spec.name, reason: claim.yielding.reason });
      this.#listener.yielded();
    }
  };

  #startTtl(): void {
    this.#ttlEndsAt = this.#context.clock.now() + 1000 * (this.#ask.ttlSeconds ?? Infinity);
    this.#ttl.set(this.#ttlEndsAt);
  }

  #validUntil(now: number): number {
    let validUntil = this.#ttlEndsAt;
    for (const { claim } of this.#members) {
      if (!this.endReason && claim.stands(now)) validUntil = Math.min(validUntil, claim.validUntil);
      else return -Infinity;
    }
    if (now >= this.#ttlEndsAt) this.lose('ttl');
    return this.endReason ? -Infinity : validUntil;
  }

  #end(reason: Reason, windowsEndAt: number, released: boolean): void {
    if (this.endReason) return;
    this.endReason = reason;
    this.#ttl.cancel();
    const heldMs = this.#context.clock.now() - this.#grantedAt;
    for (const { claim } of this.#members) {
      claim.leave(this.#user, { windowsEndAt, released });
      this.#context.emit({
        type: 'ended',
        lock: claim.spec.name,
        token: claim.token,
        reason,
        heldMs,
      });
    }
    this.#listener.ended(reason);
  }
}

function describeMember({ spec, token }: Claim): NonNullable<HoldInfo['locks']>[number] {
  return { name: spec.name, key: spec.key ?? null, mode: spec.mode, token };
}
