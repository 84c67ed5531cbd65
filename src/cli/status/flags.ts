import type { LockFlags, OutputFlags } from '../lock-flags.ts';

export interface StatusFlags extends LockFlags, OutputFlags {
  readonly allNamespaces?: boolean;
  readonly watch?: boolean;
}
