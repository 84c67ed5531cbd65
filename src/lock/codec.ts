import { GROUP_LIMITS } from '../protocol/groups.ts';
import { ANNOTATION, CARRIED_PREFIX, isHeartbeatName } from '../protocol/names.ts';
import { type Data, MODES, type Policy } from '../protocol/wire.ts';
import type { LockDocument, StoredDocument } from './document.ts';
import { type Attachment, toHolder, toStored } from './entry.ts';
import { withFirstToken } from './first-token.ts';
import { withKeyText } from './key-text.ts';
import { findForeignHolder } from './mirror.ts';
import { DEFAULT_POLICY, parsePolicy } from './policy.ts';
import {
  CLUSTERS_FORMAT_VERSION,
  type CarriedChanges,
  EMPTY_STATE,
  FORMAT_VERSION,
  type LockRecord,
  type LockState,
  NOTHING_CARRIED,
  formatOf,
} from './record.ts';
import {
  type Check,
  type Shape,
  UnreadableRecord,
  atLeast,
  expectShape,
  integerIn,
  isBoolean,
  isInteger,
  isObject,
  isText,
  isToken,
  oneOf,
  optional,
  parseObject,
} from './shape.ts';
import { areApart, isMemberChange, isShardList } from './shard-list.ts';
import { isMembership, isVote } from './votes.ts';

const areWitnesses: Check = (list) =>
  Array.isArray(list) &&
  list.every((one) => isObject(one) && isText(one.incarnation) && isText(one.identity));

const isAttachment: Check = (to) =>
  isObject(to) &&
  typeof to.lease === 'string' &&
  isHeartbeatName(to.lease) &&
  isText(to.uid) &&
  isText(to.entry) &&
  atLeast(1)(to.durationMs);

const LEASE_TERMS: Shape = {
  durationMs: atLeast(1),
  attached: optional(isAttachment),
  witnessed: optional(
    (terms) =>
      isObject(terms) &&
      atLeast(1)(terms.durationMs) &&
      areWitnesses(terms.witnesses) &&
      optional(areWitnesses)(terms.quorum),
  ),
};

const ENTRY: Shape = {
  ...LEASE_TERMS,
  id: isText,
  identity: (identity) => isText(identity) && identity !== '',
  incarnation: isText,
  pod: optional((pod) => isObject(pod) && isText(pod.name) && optional(isText)(pod.uid)),
  peer: optional((peer) => isObject(peer) && isText(peer.address) && isText(peer.key)),
  ticket: isInteger,
  beat: isInteger,
  graceMs: atLeast(0),
  mode: oneOf(MODES),
  priority: isInteger,
  value: optional(isText),
  owner: optional(isText),
  vote: optional(isVote),
  heldFor: optional(isText),
  requestTime: isText,
};

const isBoundTo: Check = (to) =>
  isObject(to) && isText(to.kind) && isText(to.name) && optional(isText)(to.uid);

const HOLDER: Shape = {
  ...ENTRY,
  token: isToken,
  acquireTime: isText,
  tombstone: optional(oneOf([true])),
  minHold: optional((minHold) => isObject(minHold) && optional(isInteger)(minHold.untilMs)),
  of: optional(isText),
  revokedBy: optional(isText),
  revokeReason: optional(isText),
  lastShards: optional(isText),
  doubt: optional((doubt) => isObject(doubt) && isText(doubt.incarnation) && isInteger(doubt.beat)),
  shards: optional(isShardList),
  durable: optional(
    (durable) =>
      isObject(durable) &&
      isText(durable.formerId) &&
      optional(isInteger)(durable.asks) &&
      optional(isBoundTo)(durable.boundTo),
  ),
};

const STATE: Shape = {
  format: oneOf([FORMAT_VERSION, CLUSTERS_FORMAT_VERSION]),
  lastToken: isToken,
  lastTicket: isInteger,
  lastIdentity: optional(isText),
  transitions: isInteger,
  holders: Array.isArray,
  waiters: Array.isArray,
  shards: optional(integerIn(1, GROUP_LIMITS.shards)),
  releases: optional(isInteger),
  withdrawn: optional((ids) => Array.isArray(ids) && ids.every(isText)),
  members: optional(isMembership),
  sharedToken: optional(isToken),
};

let lastAttachment: { readonly text: string; readonly attached: Attachment } | undefined;

/** Thousands of keys name the same heartbeat, and one copy of that serves them all. */
function shared(attached: Attachment): Attachment {
  const text = JSON.stringify(attached);
  if (lastAttachment?.text !== text) lastAttachment = { text, attached };
  return lastAttachment.attached;
}

function parseState(text: string): LockState {
  const where = ANNOTATION.state;
  const parsed = parseObject(text, where);
  if (typeof parsed.format === 'number' && parsed.format > CLUSTERS_FORMAT_VERSION) {
    throw new UnreadableRecord(
      `${where} has format ${parsed.format}, which is newer than this release's ${CLUSTERS_FORMAT_VERSION}`,
    );
  }
  expectShape(parsed, STATE, where);
  const state = parsed as unknown as LockState;
  for (const holder of state.holders) {
    expectShape(holder, HOLDER, `a holder in ${where}`);
    toHolder(holder);
    if (holder.attached) Object.assign(holder, { attached: shared(holder.attached) });
  }
  for (const waiter of state.waiters) expectShape(waiter, ENTRY, `a waiter in ${where}`);
  const entries = [...state.holders, ...state.waiters];
  if (entries.length > 1 && new Set(entries.map((entry) => entry.id)).size < entries.length) {
    throw new UnreadableRecord(`${where} has two entries with one id`);
  }
  if (state.holders.some(({ shards }) => shards)) {
    const lists = state.holders.map(({ shards }) => shards);
    if (!areApart(lists, state.shards ?? 0)) {
      throw new UnreadableRecord(`${where} lists a shard twice, or one that the group lacks`);
    }
  }
  return state;
}

function parseData(text: string): Data {
  const data = parseObject(text, ANNOTATION.data);
  if (!Object.values(data).every(isText)) {
    throw new UnreadableRecord(`${ANNOTATION.data} has a value that is not a string`);
  }
  return data as Data;
}

const APPLICANT: Shape = { ...ENTRY, ticket: optional(isInteger), requestTime: optional(isText) };

const ACCOUNT: Shape = {
  fromMs: optional(isInteger),
  toMs: optional(isInteger),
  exitCode: optional(isInteger),
};

function isDataPatch(patch: unknown): boolean {
  return isObject(patch) && Object.values(patch).every((value) => value === null || isText(value));
}

/**
 * Parses carried changes, and treats unreadable ones as none. The sidecar that left them sees them
 * disappear, and sends them again.
 */
function parseCarried(text: string): CarriedChanges {
  const where = CARRIED_PREFIX;
  const list = Array.isArray;
  try {
    const parsed = parseObject(text, where);
    expectShape(
      parsed,
      { releases: list, renewals: list, joins: list, pauseMs: optional(atLeast(0)) },
      where,
    );
    const changes = parsed as unknown as CarriedChanges;
    const data = (patches: unknown): boolean => list(patches) && patches.every(isDataPatch);
    for (const one of changes.releases)
      expectShape(one, { id: isText, abandoned: isBoolean, ending: optional(isText) }, where);
    for (const { account } of changes.releases) if (account) expectShape(account, ACCOUNT, where);
    for (const one of changes.renewals)
      expectShape(
        one,
        {
          id: isText,
          beat: isInteger,
          data,
          minHoldMs: optional(atLeast(1)),
          vote: optional(isVote),
        },
        where,
      );
    for (const { terms } of changes.renewals) if (terms) expectShape(terms, LEASE_TERMS, where);
    for (const one of [...changes.releases, ...changes.renewals])
      expectShape(one, { member: optional(isMemberChange) }, where);
    for (const one of changes.joins) {
      expectShape(one, { mayQueue: isBoolean }, where);
      expectShape(one.entry, APPLICANT, where);
    }
    return changes;
  } catch (error) {
    if (error instanceof UnreadableRecord) return { releases: [], renewals: [], joins: [] };
    throw error;
  }
}

function carriedIn(annotations: LockDocument['annotations']): LockRecord['carried'] {
  const names = Object.keys(annotations).filter((name) => name.startsWith(CARRIED_PREFIX));
  if (names.length === 0) return NOTHING_CARRIED;
  return new Map(
    names.map((name) => [name.slice(CARRIED_PREFIX.length), parseCarried(annotations[name] ?? '')]),
  );
}

export type Decoded =
  | { readonly kind: 'record'; readonly record: LockRecord }
  | { readonly kind: 'unreadable'; readonly detail: string };

/** A state and the text that it was encoded as. Its writer needn't parse that again. */
export interface EncodedState {
  readonly text: string | undefined;
  readonly state: LockState;
}

/** `fallback` is the policy of a document that carries none. */
export function decode(
  stored: StoredDocument,
  fallback: Policy = DEFAULT_POLICY,
  known?: EncodedState,
): Decoded {
  const { annotations, spec } = stored.document;
  const read = <T>(name: string, parse: (text: string) => T, absent: T): T => {
    const text = annotations[name];
    return text === undefined ? absent : parse(text);
  };
  try {
    const isKnown = known !== undefined && known.text === annotations[ANNOTATION.state];
    const state = isKnown ? known.state : read(ANNOTATION.state, parseState, EMPTY_STATE);
    const record: LockRecord = {
      state,
      policy: read(ANNOTATION.policy, parsePolicy, fallback),
      declared: annotations[ANNOTATION.policy] !== undefined,
      deleting: stored.deleting,
      data: read(ANNOTATION.data, parseData, {}),
      spec,
      foreign: findForeignHolder(spec, state),
      revokedTokens: annotations[ANNOTATION.revoke]?.match(/\d+/g) ?? [],
      revokedBy: annotations[ANNOTATION.revokedBy] ?? '',
      history: annotations[ANNOTATION.history] ?? '',
      successor: annotations[ANNOTATION.successor]?.trim() || undefined,
      carried: carriedIn(annotations),
    };
    return { kind: 'record', record: withFirstToken(record, stored.firstVersion) };
  } catch (error) {
    if (error instanceof UnreadableRecord) return { kind: 'unreadable', detail: error.message };
    throw error;
  }
}

/**
 * Writes `record` over `base`. The policy, and annotations that it doesn't know, stay as they are.
 * `key` is the text of the key whose record this is, if the writer knows it.
 */
export function encode(record: LockRecord, base: LockDocument, key?: string): LockDocument {
  const annotations = { ...base.annotations };
  const put = (name: string, text: string | undefined): void => {
    if (text) annotations[name] = text;
    else if (name in annotations) delete annotations[name];
  };
  const format = formatOf(record);
  put(
    ANNOTATION.state,
    JSON.stringify({ ...record.state, format, holders: record.state.holders.map(toStored) }),
  );
  put(ANNOTATION.data, Object.keys(record.data).length > 0 ? JSON.stringify(record.data) : '');
  put(ANNOTATION.revoke, record.revokedTokens.join(','));
  put(ANNOTATION.revokedBy, record.revokedBy);
  put(ANNOTATION.history, record.history);
  put(ANNOTATION.successor, record.successor);
  for (const name of Object.keys(annotations)) {
    const isCarried = name.startsWith(CARRIED_PREFIX);
    if (isCarried && !record.carried.has(name.slice(CARRIED_PREFIX.length))) put(name, undefined);
  }
  return withKeyText({ annotations, spec: record.spec }, record.policy, key);
}
