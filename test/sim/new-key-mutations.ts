import type { Mutation } from './mutation.ts';

const EDITED = 'after an edit by hand a new key shows no token, until its holder hears of it';

export const NEW_KEY_MUTATIONS: readonly Mutation[] = [
  {
    name: 'a first token that the next grant may repeat',
    file: 'lock/first-token.ts',
    from: 'firstVersion - 1n',
    to: 'firstVersion',
    caughtBy: ['fencing'],
  },
  {
    name: 'a first token that is taken from any version',
    file: 'engine/record/cache.ts',
    from: 'this.#firstVersion ??= firstVersion;',
    to: "this.#firstVersion ??= copy.kind === 'present' ? copy.version : firstVersion;",
    caughtBy: [EDITED],
  },
  {
    name: 'a first version that its holder forgets',
    file: 'engine/record/cache.ts',
    from: 'this.#firstVersion ??= firstVersion;',
    to: 'this.#firstVersion = firstVersion;',
    caughtBy: [EDITED],
  },
  {
    name: 'a first version that outlasts its record',
    file: 'engine/record/cache.ts',
    from: 'this.#firstVersion = undefined;',
    to: '',
    caughtBy: ['fencing'],
  },
  {
    name: 'a placeholder that is shown as a token',
    file: 'lock/describe.ts',
    from: 'knownToken(tokenOf(holder))',
    to: 'tokenOf(holder)',
    caughtBy: [EDITED],
  },
  {
    name: 'a placeholder that is granted as a token',
    file: 'engine/record/claim.ts',
    from: ' || holder.token === PENDING_TOKEN',
    to: '',
    caughtBy: ["a sidecar that can't tell the token of its own grant asks again"],
  },
  {
    name: 'a revocation that is dropped for want of the token',
    file: 'lock/transaction.ts',
    from: '[token, PENDING_TOKEN]',
    to: '[token]',
    caughtBy: ["a writer that can't tell a new key's token keeps a revocation of it"],
  },
  {
    name: 'a durable hold that is given by the write that makes its key',
    file: 'engine/record/writer.ts',
    from: '!plan.mustBeOwn && plan.attaches',
    to: 'plan.attaches',
    caughtBy: ['a durable hold of a new key has its token stored'],
  },
  {
    name: 'a busy key that is let go of while a holder may be dead',
    file: 'engine/record/schedule.ts',
    from: 'others.every(({ beatSeenAt }) => beatSeenAt > usedAt)',
    to: 'true',
    caughtBy: ['a try removes a dead holder of a key, however much else changes its record'],
  },
  {
    name: 'a holder that leaves the placeholder in a record that has changed',
    file: 'engine/record/claim.ts',
    from: 'if (isHidden && holder.beat === this.#firstBeat)',
    to: 'if (false)',
    caughtBy: [EDITED],
  },
  {
    name: 'a carried renewal that names a token which the record lacks',
    file: 'engine/record/plan.ts',
    from: 'claim.token === record.unstoredToken',
    to: 'false',
    caughtBy: ["writers that can't tell a new key's token carry its holder's renewals"],
  },
  {
    name: 'a key that is attached by the write that makes it',
    file: 'engine/record/writer.ts',
    from: ' && plan.attaches.length === 0;',
    to: ';',
    caughtBy: ['a write that makes a key and lands late blocks it for one lease duration at most'],
  },
];
