import type { Scenario } from '../fleet.ts';
import { PLACES } from '../places.ts';
import { carriedWrites } from './carried-writes.ts';
import { counter } from './counter.ts';
import { durableHold, minimumHold } from './durable.ts';
import { election } from './election.ts';
import { keyText } from './key-text.ts';
import { group } from './group.ts';
import { policy } from './policy.ts';
import { storedData } from './stored-data.ts';

/** Makes the scenarios for one rollout. A feature that stores or shares anything adds its own. */
export function scenarios(): Scenario[] {
  return [
    ...PLACES.map(counter),
    ...PLACES.map(storedData),
    ...PLACES.filter(({ key }) => key !== undefined).map(keyText),
    election(),
    policy(),
    carriedWrites(),
    group(),
    durableHold(),
    minimumHold(),
  ];
}
