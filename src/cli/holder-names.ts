import type { BoundTo, HolderInfo } from '../protocol/wire.ts';
import { someOf } from './terminal.ts';

export function ownerName(owner: string): string {
  return `owner ${JSON.stringify(owner)}`;
}

/** The object as `--bound-to` and kubectl write it. */
export function objectName({ kind, name }: BoundTo): string {
  return `${kind.toLowerCase()}/${name}`;
}

/** Names a holder within a sentence about its lock. */
export function holderName(holder: HolderInfo): string {
  const { kind, identity, durable, owner, boundTo, minHoldUntil } = holder;
  if (holder.minHold) return `its minimum hold${minHoldUntil ? ` until ${minHoldUntil}` : ''}`;
  if (kind === 'lock-delay') return 'its lock delay';
  if (!durable || owner === undefined) return identity;
  return ownerName(owner) + (boundTo ? ` (bound to ${objectName(boundTo)})` : '');
}

/** The end of a sentence about a lock. It is empty if nobody holds it. */
export function heldBy(holders: readonly HolderInfo[] = []): string {
  return holders.length > 0 ? `, held by ${someOf(holders.map(holderName))}` : '';
}
