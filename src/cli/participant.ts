import { hostname } from 'node:os';
import { type Command, InvalidArgumentError, type Option } from 'commander';
import type { EngineOptions } from '../engine/engine.ts';
import { LEASE_DURATION_SECONDS, LIMITS, byteLength } from '../protocol/limits.ts';
import { duration, flag } from './flags.ts';
import { systemClock, systemRandom } from './system.ts';

export interface ParticipantFlags {
  readonly identity?: string;
  readonly podName?: string;
  readonly podUid?: string;
  readonly leaseDuration: number;
}

export function identity(text: string): string {
  if (text.trim() === '' || byteLength(text) > LIMITS.identityBytes || /\p{Cc}/u.test(text)) {
    throw new InvalidArgumentError(
      `It must have 1 to ${LIMITS.identityBytes} bytes, and no control characters.`,
    );
  }
  return text;
}

export function leaseDuration(text: string): number {
  const { min, max } = LEASE_DURATION_SECONDS;
  const durationMs = duration(text);
  if (durationMs < 1000 * min || durationMs > 1000 * max) {
    throw new InvalidArgumentError(`It must be from ${min}s to ${max}s.`);
  }
  return durationMs;
}

export function leaseDurationFlag(): Option {
  const fallback = `${LEASE_DURATION_SECONDS.default}s`;
  return flag('--lease-duration <duration>', 'for undeclared locks', leaseDuration, fallback);
}

/** Adds the flags of a command that takes locks. */
export function withParticipantFlags(command: Command): Command {
  return command
    .addOption(flag('--identity <name>', "shown as the holder (default: the pod's name)", identity))
    .addOption(
      flag('--pod-name <name>', 'the pod that gets the holder label (default: POD_NAME)', identity),
    )
    .addOption(flag('--pod-uid <uid>', "that pod's uid (default: POD_UID)", identity))
    .addOption(leaseDurationFlag());
}

export function participant(flags: ParticipantFlags): Omit<EngineOptions, 'store'> {
  const name = flags.podName ?? (process.env.POD_NAME || undefined);
  const uid = flags.podUid ?? (process.env.POD_UID || undefined);
  return {
    clock: systemClock,
    random: systemRandom,
    identity: flags.identity ?? name ?? hostname(),
    pod: name === undefined ? undefined : { name, uid },
    leaseDurationMs: flags.leaseDuration,
  };
}
