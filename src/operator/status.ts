import { describeHolders } from '../lock/describe.ts';
import type { LockRecord } from '../lock/record.ts';
import type { HolderInfo } from '../protocol/wire.ts';
import type { Condition, DistributedLock, HolderStatus, LockStatus, Problem } from './resource.ts';

type Finding = Pick<Condition, 'type' | 'status' | 'reason' | 'message'>;

/** The API server would store other text for a lone surrogate, and the status would never match. */
function holderStatus(holder: HolderInfo): HolderStatus {
  return {
    identity: holder.identity.toWellFormed(),
    mode: holder.mode,
    token: holder.token,
    acquireTime: holder.acquireTime?.toWellFormed(),
    kind: holder.kind === 'sidecar' ? undefined : holder.kind,
    value: holder.value?.toWellFormed(),
  };
}

function held(record: LockRecord | undefined, holders: readonly HolderStatus[]): Finding {
  const finding = (status: Finding['status'], reason: string, message: string): Finding => ({
    type: 'Held',
    status,
    reason,
    message,
  });
  if (!record) return finding('Unknown', 'NotObserved', 'The lock has no Lease that can be read.');
  const apps = holders.filter((holder) => holder.kind === undefined);
  if (holders[0]?.kind === 'foreign') {
    return finding('True', 'ForeignHolder', `Held outside Leasehold, by ${holders[0].identity}.`);
  }
  if (apps.length === 0) {
    return holders.length > 0
      ? finding('False', 'LockDelay', 'A hold ended without a release, so grants are paused.')
      : finding('False', 'Free', 'Nobody holds the lock.');
  }
  const who = `${apps[0]?.identity}${apps.length > 1 ? ` and ${apps.length - 1} more` : ''}`;
  return apps[0]?.mode === 'shared'
    ? finding('True', 'Shared', `Shared by ${who}.`)
    : finding('True', 'Held', `Held by ${who}.`);
}

export function conditionOf(
  status: LockStatus | undefined,
  type: Condition['type'],
): Condition | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}

/** Holds nothing that a renewal changes, so that a quiet lock's status is never written. */
export function statusOf(
  lock: DistributedLock,
  record: LockRecord | undefined,
  problem: Problem | undefined,
  wallMs: number,
): LockStatus {
  const holders = record ? describeHolders(record).map(holderStatus) : [];
  const findings: Finding[] = [
    problem
      ? { type: 'Ready', status: 'False', ...problem }
      : { type: 'Ready', status: 'True', reason: 'Ready', message: 'The spec is in force.' },
    held(record, holders),
  ];
  if (record?.policy.suspend) {
    const message = 'Nothing new is granted while spec.suspend is true.';
    findings.push({ type: 'Suspended', status: 'True', reason: 'Suspended', message });
  }
  const observedGeneration = lock.metadata.generation;
  const now = new Date(wallMs).toISOString().replace(/\.\d+Z$/, 'Z');
  const status: LockStatus = {
    observedGeneration,
    conditions: findings.map((finding) => {
      const before = conditionOf(lock.status, finding.type);
      const lastTransitionTime =
        before?.status === finding.status ? before.lastTransitionTime : now;
      return { ...finding, lastTransitionTime, observedGeneration };
    }),
    holders,
    waiting: record?.state.waiters.length ?? 0,
    transitions: record?.state.transitions ?? lock.status?.transitions ?? 0,
  };
  // Without the undefined fields, as it will come back.
  return JSON.parse(JSON.stringify(status)) as LockStatus;
}
