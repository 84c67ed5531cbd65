import { REASON } from '../kube/failure.ts';
import { EVENTS } from '../kube/resources.ts';
import {
  type DistributedLock,
  type HolderStatus,
  LOCK_TYPE,
  type LockStatus,
  keyOf,
} from './resource.ts';
import { conditionOf } from './status.ts';
import type { Context } from './world.ts';

export interface LockEvent {
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

const EVENT_LIMITS = {
  /** Per lock and type: a busy lock must not fill etcd, nor crowd out its own warnings. */
  burst: 25,
  refillMs: 30_000,
  /** Events wait their turn behind the work that matters. Past this many, new ones are dropped. */
  backlog: 4096,
  senders: 2,
  /** Holders named in one message. */
  names: 5,
} as const;

function names(holders: readonly HolderStatus[]): string {
  const shown = holders
    .slice(0, EVENT_LIMITS.names)
    .map(({ identity, mode, token }) => `${identity} (${mode}${token ? `, token ${token}` : ''})`);
  const more = holders.length - shown.length;
  return shown.join(', ') + (more > 0 ? ` and ${more} more` : '');
}

function without(these: LockStatus | undefined, those: LockStatus | undefined): HolderStatus[] {
  const id = ({ identity, token }: HolderStatus): string => `${token} ${identity}`;
  const known = new Set(those?.holders?.map(id));
  return these?.holders?.filter((holder) => !known.has(id(holder))) ?? [];
}

/** What happened between two statuses. Holds that came and went in between leave no Event. */
export function eventsBetween(
  before: LockStatus | undefined,
  after: LockStatus,
  expiredTokens: ReadonlySet<string> | undefined,
): LockEvent[] {
  const events: LockEvent[] = [];
  const ready = conditionOf(after, 'Ready');
  if (ready && ready.reason !== conditionOf(before, 'Ready')?.reason) {
    const expected = ['Ready', 'Deleting', 'CleanedUp'].includes(ready.reason);
    const { reason, message } = ready;
    events.push({ type: expected ? 'Normal' : 'Warning', reason, message });
  }
  // A Lease that can't be read says nothing of who came or went.
  if (conditionOf(after, 'Held')?.status === 'Unknown') return events;

  const suspended = conditionOf(after, 'Suspended');
  if (!suspended !== !conditionOf(before, 'Suspended')) {
    const { reason = 'Resumed', message = 'The lock is granted again.' } = suspended ?? {};
    events.push({ type: 'Normal', reason, message });
  }
  const tell = (
    type: LockEvent['type'],
    reason: string,
    text: string,
    who: HolderStatus[],
  ): void => {
    if (who.length > 0) events.push({ type, reason, message: `${text} ${names(who)}.` });
  };
  const expired = (holder: HolderStatus): boolean =>
    expiredTokens?.has(holder.token ?? '') ?? false;
  const left = without(before, after).filter((holder) => holder.kind !== 'lock-delay');
  const came = without(after, before);
  const released = left.filter((holder) => !expired(holder));
  const granted = came.filter((holder) => holder.kind === undefined);
  const foreign = came.filter((holder) => holder.kind === 'foreign');
  tell('Warning', 'HolderExpired', 'Removed after it stopped renewing:', left.filter(expired));
  tell('Normal', 'Released', 'No longer held by', released);
  tell('Normal', 'Acquired', 'Granted to', granted);
  tell('Normal', 'ForeignHolder', 'Held outside Leasehold, by', foreign);
  if (came.some((holder) => holder.kind === 'lock-delay')) {
    const message = 'A hold ended without a release, so grants pause for lockDelaySeconds.';
    events.push({ type: 'Normal', reason: 'LockDelay', message });
  }
  return events;
}

/** Writes Events in the background, at best effort. */
export class EventRecorder {
  readonly #context: Context;
  readonly #identity: string;
  readonly #backlog: { readonly namespace: string | undefined; readonly body: object }[] = [];
  /** By lock and type, the time at which its allowance is full again. */
  readonly #fullAt = new Map<string, number>();
  #senders = 0;

  constructor(context: Context, identity: string) {
    this.#context = context;
    this.#identity = identity;
  }

  record(lock: DistributedLock, event: LockEvent): void {
    const { clock, random, log } = this.#context;
    const budget = `${keyOf(lock)} ${event.type}`;
    const fullAt = Math.max(this.#fullAt.get(budget) ?? 0, clock.now()) + EVENT_LIMITS.refillMs;
    if (fullAt - clock.now() > EVENT_LIMITS.burst * EVENT_LIMITS.refillMs) return;
    this.#fullAt.set(budget, fullAt);
    log[event.type === 'Warning' ? 'warn' : 'info'](
      { lock: keyOf(lock), reason: event.reason, detail: event.message },
      'lock changed',
    );
    if (this.#backlog.length >= EVENT_LIMITS.backlog) return;

    const { name, namespace, uid } = lock.metadata;
    const time = new Date(clock.wallMs()).toISOString();
    const body = {
      apiVersion: 'v1',
      kind: 'Event',
      // Times are kept in whole seconds, so the name carries the order.
      metadata: { name: `${name}.${clock.wallMs().toString(16)}${random.id().slice(-6)}` },
      involvedObject: { ...LOCK_TYPE, name, namespace, uid },
      ...event,
      source: { component: 'leasehold-operator' },
      reportingComponent: 'leasehold-operator',
      reportingInstance: this.#identity,
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
    };
    this.#backlog.push({ namespace, body });
    if (this.#senders < EVENT_LIMITS.senders) void this.#send();
  }

  forget(lock: string): void {
    this.#fullAt.delete(`${lock} Normal`);
    this.#fullAt.delete(`${lock} Warning`);
  }

  async #send(): Promise<void> {
    const { api, log } = this.#context;
    this.#senders += 1;
    for (let next = this.#backlog.shift(); next; next = this.#backlog.shift()) {
      const { namespace, body } = next;
      const reply = await api.write('create', { resource: EVENTS, namespace }, { body });
      if (reply.ok) continue;
      const level = reply.reason === REASON.missingRule ? 'warn' : 'debug';
      log[level]({ detail: reply.message }, 'could not write an Event');
    }
    this.#senders -= 1;
  }
}
