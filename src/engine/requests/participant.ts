import type { Context } from '../context.ts';
import type { Drivers } from '../keys/drivers.ts';
import type { Owners } from './owners.ts';

/** What all the requests of one engine share. */
export interface Participant {
  readonly context: Context;
  readonly drivers: Drivers;
  readonly owners: Owners;
}
