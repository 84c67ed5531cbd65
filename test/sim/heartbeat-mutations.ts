import type { Mutation } from './mutation.ts';

const ATTACHED = 'engine/liveness/attached.ts';
const TRACKER = 'engine/liveness/heartbeat-tracker.ts';
const OWN = 'engine/keys/own-heartbeat.ts';

const REMOVED =
  'the keys of a heartbeat that was removed are lost, and free beside the next heartbeat';
const DEAD_WATCH =
  'a holder whose watch is dead hears of a revocation within three lease durations';
const DELETED_KEY =
  'a holder that is cut off from its key has stopped before one who saw it deleted starts';

export const HEARTBEAT_MUTATIONS: readonly Mutation[] = [
  {
    name: "an attached holder that acts past its heartbeat's window",
    file: OWN,
    from: 'this.#heartbeat.renewed(claim.deadline, copy.version);',
    to: 'this.#heartbeat.renewed(claim.deadline + durationMs, copy.version);',
    caughtBy: ['a holder that is cut off from its heartbeat stops before its key passes on'],
  },
  {
    name: 'a long lease that counts before the record shows it attached',
    file: ATTACHED,
    from: 'sentAt + windowMs(holder.durationMs)',
    to: 'sentAt + windowMs(terms.durationMs)',
    caughtBy: ['a key whose attachment never lands keeps its plain window'],
  },
  {
    name: 'a key that is attached to a heartbeat with less of a window',
    file: 'engine/liveness/validity.ts',
    from: 'offered && offered.deadline >= this.deadline',
    to: 'offered',
    caughtBy: ['a key is not attached to a heartbeat whose window ends before its own'],
  },
  {
    name: 'a waiter that is attached',
    file: 'engine/record/plan.ts',
    from: 'this.#input.heartbeat && this.#holds(claim)',
    to: 'this.#input.heartbeat',
    caughtBy: ['terms'],
    heartbeats: true,
  },
  {
    name: 'a heartbeat that is judged by a cached copy',
    file: 'engine/keys/heartbeat-watch.ts',
    from: 'if (!this.isConfirmed) return;',
    to: 'if (!copy) return;',
    caughtBy: ["a copy of the heartbeat's record from before it began frees no key"],
  },
  {
    name: "a heartbeat that is judged by the operator's cache",
    file: 'operator/runtime/heartbeats.ts',
    from: 'tracker.observe(lease?.metadata.uid, record, now);',
    to: 'tracker.observe(undefined, undefined, now);',
    caughtBy: [
      'the operator reads a heartbeat that its cache lacks, and paces the keys of a dead one',
    ],
  },
  {
    name: 'no wait after a heartbeat has vanished',
    file: TRACKER,
    from: 'now + attached.durationMs',
    to: 'now',
    caughtBy: ['the keys of a heartbeat that was deleted stay taken for a lease duration'],
  },
  {
    name: 'keys that go on under the next heartbeat',
    file: OWN,
    from: 'if (this.#heartbeat) this.#heartbeat.ended = true;\n    this.#taken = this.#heartbeat = undefined;',
    to: 'this.#taken = undefined;',
    caughtBy: [REMOVED],
  },
  {
    name: 'the next heartbeat that is taken for the one that has ended',
    file: TRACKER,
    from: '({ id }) => id === attached.entry',
    to: '() => true',
    caughtBy: [REMOVED],
  },
  {
    name: 'a heartbeat with a longer lease duration than its keys',
    file: 'engine/keys/heartbeats.ts',
    from: 'leaseDurationSeconds: durationMs / 1000',
    to: 'leaseDurationSeconds: 60',
    caughtBy: [
      'keys with a short lease duration fail over in that time, beside keys with a long one',
    ],
  },
  {
    name: "a heartbeat that is taken out before its keys' windows have ended",
    file: OWN,
    from: 'claim.windows.promise(this.review, claim.deadline);',
    to: '',
    caughtBy: ["a heartbeat that must end outlasts its keys' windows"],
  },
  {
    name: 'a heartbeat that is given up while a key rests on it',
    file: OWN,
    from: 'this.#isWanted || this.#bearsWindows(now)',
    to: 'this.#isWanted',
    caughtBy: ['a few keys have no heartbeat, and one that is no longer needed is given up'],
  },
  {
    name: 'a key on a heartbeat that is never read again',
    file: 'engine/record/schedule.ts',
    from: 'state.link?.readAt ?? Infinity,',
    to: '',
    caughtBy: [DEAD_WATCH],
  },
  {
    name: 'a watch that counts as working although it is behind the heartbeat',
    file: ATTACHED,
    from: '(mark) => mark.version <= version',
    to: '() => true',
    caughtBy: [DEAD_WATCH],
  },
  {
    name: 'an attached holder that acts without news of its record',
    file: ATTACHED,
    from: 'deadline, checkedUntil);',
    to: 'deadline);',
    caughtBy: [DELETED_KEY],
  },
  {
    name: 'a wait of one lease duration after an attached key was deleted',
    file: ATTACHED,
    from: 'waits: 4',
    to: 'waits: 1',
    caughtBy: [DELETED_KEY],
  },
  {
    name: "a waiter that leaves a dead sidecar's heartbeat alone",
    file: 'engine/keys/heartbeat-watch.ts',
    from: 'driver.takePart();',
    to: '',
    caughtBy: ['progress'],
    heartbeats: true,
  },
  {
    name: 'an attaching write that is forgotten while it may still land',
    file: 'engine/record/writer.ts',
    from: 'link.openVersion = write.base.version;',
    to: '',
    caughtBy: ['an attached grant that lands after its request has gone leaves no key taken'],
  },
  {
    name: 'an attached entry that waits for its hold to start',
    file: 'engine/record/claim.ts',
    from: ' || isStranded',
    to: '',
    caughtBy: ['an attached grant that cannot start is given back'],
  },
  {
    name: 'a driver that closes with an attached entry in its record',
    file: 'engine/record/schedule.ts',
    from: 'if (state.link) return Infinity;',
    to: '',
    caughtBy: ['the release of an attached key is written once the store allows it again'],
  },
  {
    name: 'attached keys that all retry their releases at once',
    file: 'engine/keys/release-turns.ts',
    from: 'RELEASES_AT_ONCE = 32',
    to: 'RELEASES_AT_ONCE = Infinity',
    caughtBy: [
      'keys that are lost together retry a few releases at a time, and all of them get written',
    ],
  },
  {
    name: 'long leases that are attached together and renewed together',
    file: ATTACHED,
    from: 'this.#beat === 0 ? random.fraction() : 1',
    to: '1',
    caughtBy: ['many keys cost one renewal, and their long leases are renewed evenly'],
  },
];
