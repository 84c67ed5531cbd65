import { LockError } from '../protocol/errors.ts';
import type { Queued } from '../protocol/wire.ts';
import { Alarm } from './alarm.ts';
import { type Ask, type Target, inLockingOrder, modeOf } from './ask.ts';
import type { Claim, ClaimUser } from './claim.ts';
import type { Context } from './context.ts';
import type { Member, Owners } from './owners.ts';
import { Pause } from './pin.ts';
import type { Session } from './session.ts';
import type { Sessions } from './sessions.ts';

/** How soon a key's lock is read again after a failure. */
const REOPEN_MS = 250;

export interface Surroundings {
  readonly context: Context;
  readonly sessions: Sessions;
  readonly owners: Owners;
}

export interface WaitListener {
  queued(queued: Queued): void;
  /** In the order of `ask.locks`. The listener must `use` the claims that it keeps. */
  gathered(members: Member[]): void;
  failed(error: LockError): void;
}

type Refuse = (error: LockError) => void;

/** Gathers the claims of one request, one after another. The app knows of none until it has all. */
export class Wait {
  readonly #surroundings: Surroundings;
  readonly #ask: Ask;
  readonly #listener: WaitListener;
  readonly #targets: Target[];
  readonly #verdicts = new Set<Refuse>();
  readonly #reopen: Alarm;
  /** Kept when it starts over, or a set that must often give way would never reach the front. */
  readonly #places = new Map<Target | undefined, Claim['place']>();
  #gathered: Member[] = [];
  #current: Member | undefined;
  /** Tells the answer to the latest `open` from those to earlier ones. */
  #attempt = 0;
  #openError: LockError | undefined;
  #mayQueue = true;
  #over = false;

  constructor(surroundings: Surroundings, ask: Ask, listener: WaitListener) {
    this.#surroundings = surroundings;
    this.#ask = ask;
    this.#listener = listener;
    this.#targets = inLockingOrder(ask.locks);
    this.#reopen = new Alarm(surroundings.context.clock, () => this.advance());
  }

  /** Why the store of the lock that it waits for can't be reached. */
  get outage(): LockError | undefined {
    return this.#current ? this.#current.session.outage : this.#openError;
  }

  allowQueueing(mayQueue: boolean): void {
    this.#mayQueue = mayQueue;
    this.#current?.claim.allowQueueing(mayQueue);
  }

  /** Calls `refuse` unless all that is missing can be had now. */
  decide(refuse: Refuse): void {
    this.#verdicts.add(refuse);
    this.#submit(refuse);
  }

  /** Goes on to the next lock, or re-enters the one that it waits for if its owner has won it. */
  advance(): void {
    if (this.#over) return;
    const { context, owners, sessions } = this.#surroundings;
    const target = this.#targets[this.#gathered.length];
    if (!target) {
      this.#finish();
      return;
    }
    const before = this.#attempt;
    const reentry = owners.standing(this.#ask.owner, target, context.clock.now());
    // That question may have woken a listener, which ended this wait or took it further.
    if (this.#attempt !== before) return;
    // A set keeps out of a claim that is on its way out: it would only have to start again.
    if (reentry && !(reentry.claim.yielding && this.#targets.length > 1)) {
      reentry.claim.use(this.#user);
      this.#dropCurrent();
      this.#gathered.push(reentry);
      this.advance();
    } else if (!this.#current) {
      const attempt = ++this.#attempt;
      sessions.open(target, (session) => {
        if (attempt === this.#attempt) this.#claim(target, session);
      });
    }
  }

  cancel(): void {
    this.#over = true;
    this.#dropAll();
  }

  readonly #user: ClaimUser = (event, claim) => {
    if (event.type === 'queued') {
      this.#listener.queued(event.queued);
    } else if (event.type === 'failed') {
      this.#listener.failed(event.error);
    } else if (event.type === 'granted' && claim === this.#current?.claim) {
      const member = this.#current;
      this.#current = undefined;
      this.#gathered.push(member);
      this.advance();
      this.#surroundings.owners.granted(this.#ask.owner, member);
    } else if (event.type === 'lost' || event.type === 'yield') {
      this.#startOver();
    }
  };

  #claim(target: Target, session: Session | LockError): void {
    if (session instanceof LockError) {
      this.#cannotOpen(session);
      return;
    }
    const { priority = 0, value, graceless = false } = this.#ask;
    const { name, key } = target;
    const spec = { name, key, mode: modeOf(target), priority, value, graceless };
    const claim = session.claim(spec, this.#mayQueue, this.#user);
    claim.place = this.#places.get(target);
    this.#places.delete(target);
    this.#current = { session, claim };
    for (const refuse of this.#verdicts) this.#submit(refuse);
  }

  #cannotOpen(error: LockError): void {
    if (error.code !== 'unavailable' || error.fields.field !== undefined) {
      this.#listener.failed(error);
      return;
    }
    this.#openError = error;
    if (error instanceof Pause && this.#mayQueue) {
      this.#listener.queued({ position: 1, holders: [], recorded: false });
    }
    this.#reopen.set(this.#surroundings.context.clock.now() + REOPEN_MS);
    for (const refuse of this.#verdicts) this.#refuse(refuse, error);
  }

  #submit(refuse: Refuse): void {
    this.#current?.session.decide(this.#current.claim, (error) => this.#refuse(refuse, error));
  }

  #refuse(refuse: Refuse, error: LockError): void {
    if (this.#verdicts.delete(refuse) && !this.#over) refuse(error);
  }

  #finish(): void {
    const now = this.#surroundings.context.clock.now();
    const gathered = this.#gathered;
    // One that has run out, or must yield, tells this wait so, which then starts over.
    if (!gathered.every(({ claim }) => claim.stands(now)) || gathered !== this.#gathered) return;
    this.#over = true;
    const members = this.#ask.locks.flatMap(
      (target) => gathered[this.#targets.indexOf(target)] ?? [],
    );
    this.#listener.gathered(members);
    this.#dropAll();
  }

  #startOver(): void {
    const waited = this.#current?.claim.place;
    if (waited) this.#places.set(this.#targets[this.#gathered.length], waited);
    this.#dropAll();
    this.advance();
  }

  #dropCurrent(): void {
    this.#attempt += 1;
    this.#reopen.cancel();
    this.#current?.claim.leave(this.#user);
    this.#current = undefined;
  }

  #dropAll(): void {
    this.#dropCurrent();
    for (const { claim } of this.#gathered) claim.leave(this.#user);
    this.#gathered = [];
  }
}
