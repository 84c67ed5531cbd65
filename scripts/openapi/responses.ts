// What the sidecar answers. It sends these unchecked; the integration tests check them.
import * as z from 'zod';
import { ERROR_STATUS } from '../../src/protocol/errors.ts';
import { MODES, ORDERS, PREEMPTION_POLICIES, REASONS } from '../../src/protocol/wire.ts';

/** A later release may add values, which a generated client's `enum` would refuse. */
function oneOfSoFar(values: readonly string[]): z.ZodString {
  return z.string().meta({ 'x-extensible-enum': values });
}

const count = z.int().nonnegative();
const mode = z.enum(MODES);
const time = z.string().describe("RFC 3339, by the writer's own clock: for people only.");

const Token = z
  .string()
  .regex(/^\d+$/)
  .describe('The fencing token. Compare it as an integer, of any size.');
const Reason = oneOfSoFar(REASONS).describe('Why a hold must yield, or why it ended.');
const Code = oneOfSoFar(Object.keys(ERROR_STATUS));
const Data = z.record(z.string(), z.string()).describe('What holders have saved with the lock.');

const Waiter = z.object({
  identity: z.string(),
  mode,
  priority: z.int(),
  value: z.string().optional(),
  requestTime: time.optional(),
});

const Holder = Waiter.extend({
  kind: oneOfSoFar(['sidecar', 'foreign', 'lock-delay']),
  token: Token.optional(),
  acquireTime: time.optional(),
});

const Policy = z.looseObject({
  leaseDurationSeconds: z.number(),
  permits: count,
  order: oneOfSoFar(ORDERS),
  preemptionPolicy: oneOfSoFar(PREEMPTION_POLICIES),
  yieldGraceSeconds: z.number(),
  lockDelaySeconds: z.number(),
  suspend: z.boolean(),
  maxHoldSeconds: z.number().optional(),
  keys: z.object({ store: z.string() }).optional(),
});

const Lock = z.object({
  name: z.string(),
  key: z.string().optional(),
  declared: z.boolean(),
  policy: Policy,
  holders: z.array(Holder),
  waiters: z.array(Waiter).describe('In the order of service, as far as that is known.'),
  data: Data,
});

const SetMember = z.object({ name: z.string(), key: z.string().nullable(), mode, token: Token });

const Hold = z.object({
  id: z.string(),
  lock: z.string(),
  key: z.string().nullable(),
  mode,
  token: Token,
  validForMs: count.describe('What was left of the window when the sidecar wrote this.'),
  validUntilMs: count.describe(
    "The window's end, from when the sidecar received the request. Add it to your send time.",
  ),
  yieldRequested: z.boolean(),
  data: Data,
  locks: z
    .array(SetMember)
    .optional()
    .describe("A set's members. The other fields are the first's."),
});

const Election = z.object({
  name: z.string(),
  leader: z.string().nullable(),
  isLeader: z.boolean(),
  token: Token.nullable(),
  validForMs: count.describe('0 unless isLeader, and at most 2000.'),
  value: z.string().nullable(),
  candidates: z.array(z.string()),
  stale: z.boolean().describe("The sidecar can't vouch for its view, and names no leader."),
});

const Problem = z
  .object({
    type: z.string(),
    title: z.string(),
    status: z.int(),
    code: Code,
    detail: z.string().describe('What to do about it.'),
    field: z.string().optional(),
    holders: z.array(Holder).optional(),
    reason: Reason.optional(),
  })
  .describe('An error, after RFC 9457.');

function event(name: string, fields: z.ZodRawShape = {}): z.ZodObject {
  return z.object({ event: z.literal(name), ...fields });
}

const LINE = 'One line of the stream. Ignore events that you do not know.';

const HOLD_EVENTS = {
  WaitingEvent: event('waiting', {
    position: z.int().positive(),
    holders: z.array(Holder),
    recorded: z.boolean().describe('False while the request has no place in the record yet.'),
  }),
  GrantedEvent: event('granted', Hold.shape),
  RenewedEvent: event('renewed', Hold.shape),
  YieldEvent: event('yield', { reason: Reason, graceMs: count }),
  LostEvent: event('lost', {
    reason: Reason,
    code: Code.optional(),
    detail: z.string().optional(),
  }),
  ReleasedEvent: event('released'),
  TimeoutEvent: event('timeout', {
    code: Code,
    detail: z.string(),
    holders: z.array(Holder).optional(),
  }),
  PingEvent: event('ping'),
};

const StateEvent = event('state', { ...Lock.shape, stale: z.boolean() });

export const RESPONSE_SCHEMAS = {
  Token,
  Reason,
  Code,
  Data,
  Waiter,
  Holder,
  Policy,
  Lock,
  SetMember,
  Hold,
  HoldList: z.object({ holds: z.array(Hold) }),
  Election,
  Leader: z.object({ name: z.string().describe('The leader, or empty.') }),
  Problem,
  ...HOLD_EVENTS,
  StateEvent,
  HoldStreamLine: z.xor(Object.values(HOLD_EVENTS)).describe(LINE),
  StateStreamLine: z.xor([StateEvent, HOLD_EVENTS.PingEvent]).describe(LINE),
  OpenApi: z.looseObject({ openapi: z.string() }),
};
