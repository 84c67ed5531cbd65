export interface Mutation {
  readonly name: string;
  /** Under `src/`. */
  readonly file: string;
  /** Must occur exactly once. */
  readonly from: string;
  readonly to: string;
  /** The checks that count as catching it. */
  readonly caughtBy: readonly string[];
}

/** One-line faults in the production code, each of which the simulator must find. */
export const MUTATIONS: readonly Mutation[] = [
  {
    name: 'a window of D',
    file: 'lock/timing.ts',
    from: 'return (2 * durationMs) / 3;',
    to: 'return durationMs;',
    caughtBy: ['exclusion'],
  },
  {
    name: 'counting from the reply',
    file: 'engine/claim.ts',
    from: 'Math.min(sentAt, governor.vouchedAt);',
    to: 'Math.min(holder.beat === this.#seenBeat ? sentAt : this.#context.clock.now(), governor.vouchedAt);',
    caughtBy: ['exclusion'],
  },
  {
    name: 'taking copies in arrival order',
    file: 'engine/replica.ts',
    from: 'if (before && !supersedes(copy, before)) return;',
    to: 'if (before?.version === copy.version) return;',
    caughtBy: ['exclusion'],
  },
  {
    name: 'ignoring a foreign holder',
    file: 'lock/codec.ts',
    from: 'foreign: findForeignHolder(spec, state),',
    to: 'foreign: undefined,',
    caughtBy: ['exclusion'],
  },
  {
    name: 'tokens from a counter alone',
    file: 'lock/draft.ts',
    from: 'counted > this.#context.version ? counted : this.#context.version',
    to: 'counted',
    caughtBy: ['fencing'],
  },
  {
    name: 'no wait after a deletion',
    file: 'engine/replica.ts',
    from: 'this.quietUntil = Math.max(this.quietUntil, now + longestMs);',
    to: '',
    caughtBy: ['exclusion'],
  },
  {
    name: 'removing a promoted waiter after its grace alone',
    file: 'lock/sightings.ts',
    from: 'Math.max(beatSeenAt + durationMs, heldSeenAt + graceMs);',
    to: 'heldSeenAt + (graceMs || durationMs);',
    caughtBy: ['exclusion'],
  },
  {
    name: 'tokens as doubles',
    file: 'lock/draft.ts',
    from: 'BigInt(this.#base.state.lastToken) + 1n;',
    to: 'BigInt(Number(this.#context.version) + 10_000);',
    caughtBy: ['fencing'],
  },
  {
    name: 'freeing a lost hold before its windows end',
    file: 'engine/hold.ts',
    from: 'this.#end(reason, this.#promisedUntil, false);',
    to: 'this.#end(reason, -Infinity, false);',
    caughtBy: ['exclusion'],
  },
  {
    name: 'busy from a cached copy',
    file: 'engine/inquiries.ts',
    from: ' && call > afterCall && ',
    to: ' && ',
    caughtBy: ['honesty'],
  },
  {
    name: 'trusting a silent watch',
    file: 'engine/session.ts',
    from: 'this.#doubts(others, agenda) :',
    to: 'false :',
    caughtBy: ['progress'],
  },
  {
    name: 'leaving an orphan entry alone',
    file: 'engine/plan.ts',
    from: 'if (claim && !agenda.due(claim.freeAt)) continue;',
    to: 'if (!claim || !agenda.due(claim.freeAt)) continue;',
    caughtBy: ['leftover', 'progress', 'leak'],
  },
  {
    name: 'one permit too many',
    file: 'lock/order.ts',
    from: ': policy.permits;',
    to: ': policy.permits + (policy.permits > 1 ? 1 : 0);',
    caughtBy: ['exclusion'],
  },
  {
    name: 'readers beside a writer',
    file: 'lock/order.ts',
    from: 'holders.every((holder) => holder.mode === mode)',
    to: "(mode === 'shared' || holders.every((holder) => holder.mode === mode))",
    caughtBy: ['exclusion'],
  },
  {
    name: 'last come, first served',
    file: 'lock/order.ts',
    from: 'a.ticket - b.ticket;',
    to: 'b.ticket - a.ticket;',
    caughtBy: ['order'],
  },
  {
    name: 'the lowest priority first',
    file: 'lock/order.ts',
    from: 'b.priority - a.priority ||',
    to: 'a.priority - b.priority ||',
    caughtBy: ['order'],
  },
  {
    name: 'a ring that never turns',
    file: 'lock/order.ts',
    from: 'byRing(queue.lastIdentity));',
    to: 'byRing(undefined));',
    caughtBy: ['order'],
  },
  {
    name: 'new readers in the draw while a writer waits',
    file: 'lock/order.ts',
    from: 'drawLots(inTheDraw(queue), random)',
    to: 'drawLots(queue.waiters, random)',
    caughtBy: ['order'],
  },
  {
    name: 'pre-empting an equal',
    file: 'lock/demands.ts',
    from: 'lowest.priority >= waiter.priority',
    to: 'lowest.priority > waiter.priority',
    caughtBy: ['honesty'],
  },
  {
    name: 'taking a set in the order asked',
    file: 'engine/ask.ts',
    from: 'targets.toSorted((a, b) => (addressId(a) < addressId(b) ? -1 : 1))',
    to: '[...targets]',
    caughtBy: ['progress'],
  },
  {
    name: "a key's window that outlasts its lock",
    file: 'engine/claim.ts',
    from: 'Math.min(sentAt, governor.vouchedAt);',
    to: 'sentAt;',
    caughtBy: ['exclusion', 'deletion'],
  },
  {
    name: 'acknowledging data before it lands',
    file: 'engine/patches.ts',
    from: 'if (beat >= (patch.firstBeat ?? Infinity)) patch.settle();',
    to: 'if (patch.firstBeat) patch.settle();',
    caughtBy: ['data'],
  },
  {
    name: 'no limit to a hold',
    file: 'engine/claim.ts',
    from: '(record.policy.maxHoldSeconds ?? Infinity)',
    to: 'Infinity',
    caughtBy: ['yield'],
  },
  {
    name: 'no lock delay after a closed stream',
    file: 'engine/hold.ts',
    from: "this.#end('released', -Infinity, false);",
    to: "this.#end('released', -Infinity, true);",
    caughtBy: ['lock delay'],
  },
  {
    name: 'granting while suspended',
    file: 'lock/draft.ts',
    from: ' || this.policy.suspend',
    to: '',
    caughtBy: ['suspend'],
  },
  {
    name: 'ignoring a revocation',
    file: 'lock/demands.ts',
    from: 'record.revokedTokens.includes(holder.token)',
    to: 'false',
    caughtBy: ['yield'],
  },
  {
    name: 'ignoring the successor',
    file: 'lock/order.ts',
    from: 'if (successor) return successor;',
    to: '',
    caughtBy: ['successor'],
  },
  {
    name: 'freeing a re-entrant hold with its first id',
    file: 'engine/claim.ts',
    from: 'if (this.#users.size > 0) return;',
    to: 'if (this.#users.size > 0 && !exit) return;',
    caughtBy: ['exclusion'],
  },
  {
    name: 'a window beyond the ttl',
    file: 'engine/hold.ts',
    from: 'let validUntil = this.#ttlEndsAt;',
    to: 'let validUntil = Infinity;',
    caughtBy: ['ttl'],
  },
  {
    name: 'a polled answer that is not accounted for',
    file: 'engine/hold.ts',
    from: 'this.#promisedUntil = Math.max(',
    to: 'if (longestMs === Infinity) this.#promisedUntil = Math.max(',
    caughtBy: ['exclusion'],
  },
];
