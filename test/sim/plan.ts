import { DEFAULT_POLICY } from '../../src/lock/policy.ts';
import { ORDERS, type Policy } from '../../src/protocol/wire.ts';
import type { Dice } from './world/dice.ts';

/** What one seed's world is like. Each leaves most things out, so that the rest meet often. */
export interface Plan {
  /** The usual lease duration. Most other times are multiples of it. */
  readonly unitMs: number;
  /** No entry has a longer lease duration. */
  readonly longestMs: number;
  /** How long the faults go on. */
  readonly stormMs: number;
  readonly latencyMs: number;
  readonly identities: readonly string[];
  readonly locks: readonly string[];
  /** What the locks are declared with, if they are. */
  readonly policy: Policy | undefined;
  readonly operator: boolean;
  readonly clientGo: boolean;
  /** How often apps use each part of the API. */
  readonly odds: Readonly<Record<Habit, number>>;
}

const HABITS = [
  'shared',
  'set',
  'key',
  'data',
  'owner',
  'requestId',
  'ttl',
  'election',
  'observe',
  'haste',
] as const;
type Habit = (typeof HABITS)[number];

export const KEYS = ['k', 'ü/2'];

function drawPolicy(dice: Dice, leaseDurationSeconds: number): Policy {
  const order = dice.pick(ORDERS);
  return {
    ...DEFAULT_POLICY,
    leaseDurationSeconds,
    permits: dice.pick([1, 1, 2, 3]),
    order,
    preemptionPolicy: order === 'Priority' && dice.chance(0.7) ? 'PreemptLowerPriority' : 'Never',
    yieldGraceSeconds: dice.pick([0, 1, leaseDurationSeconds]),
    lockDelaySeconds: dice.pick([0, 0, 0, 1, leaseDurationSeconds]),
    maxHoldSeconds: dice.chance(0.2) ? Math.ceil(leaseDurationSeconds / 2) : undefined,
    keys: dice.chance(0.35) ? { store: dice.pick(['kubernetes', 'outside']) } : undefined,
  };
}

export function drawPlan(dice: Dice): Plan {
  // Sharing with client-go needs a plain mutex, a lease of 8 s or more and distinct identities.
  const clientGo = dice.chance(0.12);
  const seconds = dice.pick(clientGo ? [8, 15] : [2, 2, 4, 15]);
  const policy = !clientGo && dice.chance(0.7) ? drawPolicy(dice, seconds) : undefined;
  const odds = Object.fromEntries(
    HABITS.map((habit) => [habit, dice.chance(0.3) ? dice.pick([0.3, 0.7]) : 0]),
  ) as Record<Habit, number>;
  odds.key = policy?.keys ? dice.pick([0.5, 1]) : 0;
  if (clientGo) odds.shared = 0;
  const identities = ['p', 'q', 'r', 's'].slice(0, dice.pick([2, 2, 2, 3, 3, 4]));
  if (dice.chance(0.1)) identities[1] = 'p';
  return {
    unitMs: 1000 * seconds,
    longestMs: 2000 * seconds,
    stormMs: 1000 * seconds * dice.pick([2, 3, 4]),
    latencyMs: dice.pick([2, 4, 16]),
    identities,
    locks: odds.set > 0 ? ['a', 'b'] : ['a'],
    policy,
    operator: dice.chance(0.4),
    clientGo,
    odds,
  };
}
