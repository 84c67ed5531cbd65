import type { LockFlags } from '../lock-flags.ts';

export interface RevokeFlags extends LockFlags {
  readonly holder?: string;
  readonly wait?: number;
  /** Of `revoke`. */
  readonly force?: boolean;
  /** Of `transfer`. */
  readonly to?: string;
}
