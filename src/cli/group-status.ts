import { describeGroup } from '../lock/group.ts';
import type { LockRecord } from '../lock/record.ts';

export type GroupStatus = ReturnType<typeof describeGroup>;

export function isGroup({ policy, state }: LockRecord): boolean {
  return policy.shards !== undefined || state.holders.some(({ member }) => member);
}

export function groupOf(record: LockRecord): GroupStatus | undefined {
  return isGroup(record) ? describeGroup(record) : undefined;
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** How a group's shards are shared out, as in `3 members with 21-22 of 64 shards, 1 unowned`. */
export function spread({ shards, members, unowned }: GroupStatus): string {
  const who = counted(members.length, 'member');
  if (shards === 0) return who;
  if (members.length === 0) return `no members, ${counted(shards, 'shard')} unowned`;
  const counts = members.map((member) => member.shards.length);
  const range = [...new Set([Math.min(...counts), Math.max(...counts)])].join('-');
  const rest = unowned.length > 0 ? `, ${unowned.length} unowned` : '';
  return `${who} with ${range} of ${counted(shards, 'shard')}${rest}`;
}
