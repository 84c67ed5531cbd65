import { ANNOTATION } from '../protocol/names.ts';
import { type Data, MODES, type Policy } from '../protocol/wire.ts';
import type { LockDocument } from './document.ts';
import { findForeignHolder } from './mirror.ts';
import { DEFAULT_POLICY, parsePolicy } from './policy.ts';
import { EMPTY_STATE, FORMAT_VERSION, type LockRecord, type LockState } from './record.ts';
import {
  type Shape,
  UnreadableRecord,
  atLeast,
  expectShape,
  isInteger,
  isObject,
  isText,
  isToken,
  oneOf,
  optional,
  parseObject,
} from './shape.ts';

const ENTRY: Shape = {
  id: isText,
  identity: (identity) => isText(identity) && identity !== '',
  incarnation: isText,
  pod: optional((pod) => isObject(pod) && isText(pod.name) && optional(isText)(pod.uid)),
  ticket: isInteger,
  beat: isInteger,
  durationMs: atLeast(1),
  graceMs: atLeast(0),
  mode: oneOf(MODES),
  priority: isInteger,
  value: optional(isText),
  requestTime: isText,
};

const HOLDER: Shape = {
  ...ENTRY,
  token: isToken,
  acquireTime: isText,
  tombstone: optional(oneOf([true])),
};

const STATE: Shape = {
  format: oneOf([FORMAT_VERSION]),
  lastToken: isToken,
  lastTicket: isInteger,
  lastIdentity: optional(isText),
  transitions: isInteger,
  holders: Array.isArray,
  waiters: Array.isArray,
};

function parseState(text: string): LockState {
  const where = ANNOTATION.state;
  const parsed = parseObject(text, where);
  if (typeof parsed.format === 'number' && parsed.format > FORMAT_VERSION) {
    throw new UnreadableRecord(
      `${where} has format ${parsed.format}, which is newer than this release's ${FORMAT_VERSION}`,
    );
  }
  expectShape(parsed, STATE, where);
  const state = parsed as unknown as LockState;
  for (const holder of state.holders) expectShape(holder, HOLDER, `a holder in ${where}`);
  for (const waiter of state.waiters) expectShape(waiter, ENTRY, `a waiter in ${where}`);
  const entries = [...state.holders, ...state.waiters];
  if (new Set(entries.map((entry) => entry.id)).size < entries.length) {
    throw new UnreadableRecord(`${where} has two entries with one id`);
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

export type Decoded =
  | { readonly kind: 'record'; readonly record: LockRecord }
  | { readonly kind: 'unreadable'; readonly detail: string };

/** `fallback` is the policy of a document that carries none. */
export function decode(
  stored: { readonly document: LockDocument; readonly deleting: boolean },
  fallback: Policy = DEFAULT_POLICY,
): Decoded {
  const { annotations, spec } = stored.document;
  const read = <T>(name: string, parse: (text: string) => T, absent: T): T => {
    const text = annotations[name];
    return text === undefined ? absent : parse(text);
  };
  try {
    const state = read(ANNOTATION.state, parseState, EMPTY_STATE);
    const record: LockRecord = {
      state,
      policy: read(ANNOTATION.policy, parsePolicy, fallback),
      declared: annotations[ANNOTATION.policy] !== undefined,
      deleting: stored.deleting,
      data: read(ANNOTATION.data, parseData, {}),
      spec,
      foreign: findForeignHolder(spec, state),
      revokedTokens: annotations[ANNOTATION.revoke]?.match(/\d+/g) ?? [],
      successor: annotations[ANNOTATION.successor]?.trim() || undefined,
    };
    return { kind: 'record', record };
  } catch (error) {
    if (error instanceof UnreadableRecord) return { kind: 'unreadable', detail: error.message };
    throw error;
  }
}

/** Writes `record` over `base`. The policy, and annotations that it doesn't know, stay as they are. */
export function encode(record: LockRecord, base: LockDocument): LockDocument {
  const annotations = { ...base.annotations };
  const put = (name: string, text: string | undefined): void => {
    if (text) annotations[name] = text;
    else delete annotations[name];
  };
  put(ANNOTATION.state, JSON.stringify(record.state));
  put(ANNOTATION.data, Object.keys(record.data).length > 0 ? JSON.stringify(record.data) : '');
  put(ANNOTATION.revoke, record.revokedTokens.join(','));
  put(ANNOTATION.successor, record.successor);
  return { annotations, spec: record.spec };
}
