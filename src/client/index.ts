// `leasehold/client`. It runs on Node 20, and imports nothing but Node's own modules.
export { LeaseholdError } from './error.ts';
export { Leasehold, withLock } from './leasehold.ts';
export type * from './types.ts';
export type {
  Data,
  DataPatch,
  ElectionInfo,
  HolderInfo,
  LockInfo,
  Mode,
  Policy,
  Queued,
  Reason,
  SetMemberInfo,
  WaiterInfo,
} from '../protocol/wire.ts';
