import { LEASE_DURATION_SECONDS } from '../protocol/limits.ts';
import { ANNOTATION } from '../protocol/names.ts';
import { ORDERS, PREEMPTION_POLICIES, type Policy } from '../protocol/wire.ts';
import {
  type Shape,
  atLeast,
  expectShape,
  isBoolean,
  isObject,
  isText,
  oneOf,
  optional,
  parseObject,
} from './shape.ts';

export const DEFAULT_POLICY: Policy = {
  leaseDurationSeconds: LEASE_DURATION_SECONDS.default,
  permits: 1,
  order: 'FIFO',
  preemptionPolicy: 'Never',
  yieldGraceSeconds: 30,
  lockDelaySeconds: 0,
  suspend: false,
};

const POLICY: Shape = {
  leaseDurationSeconds: atLeast(LEASE_DURATION_SECONDS.min),
  permits: atLeast(1),
  order: oneOf(ORDERS),
  preemptionPolicy: oneOf(PREEMPTION_POLICIES),
  yieldGraceSeconds: atLeast(0),
  lockDelaySeconds: atLeast(0),
  suspend: isBoolean,
  maxHoldSeconds: optional(atLeast(1)),
  keys: optional((keys) => isObject(keys) && isText(keys.store)),
};

/** Nearly every copy that is read has the policy of the one before. */
let last: { readonly text: string; readonly policy: Policy } | undefined;

/** Reads the policy annotation: a DistributedLock's spec, in which every field is optional. */
export function parsePolicy(text: string): Policy {
  if (last?.text === text) return last.policy;
  const spec = { ...DEFAULT_POLICY, ...parseObject(text, ANNOTATION.policy) };
  expectShape(spec, POLICY, ANNOTATION.policy);
  last = { text, policy: spec };
  return spec;
}
