// Scripted scenarios that both the tests and the mutations run. Each throws if its promise is broken.
import { CLUSTER_SCENARIOS } from '../clusters/scenarios.ts';
import { CARRIED_SCENARIOS } from './carried.ts';
import { DISTANCE_SCENARIOS } from './distance.ts';
import { DURABLE_SCENARIOS } from './durable.ts';
import { FAILOVER_SCENARIOS } from './failover.ts';
import { GROUP_SCENARIOS } from './groups.ts';
import { HEARTBEAT_SCENARIOS } from './heartbeats.ts';
import { HISTORY_SCENARIOS } from './history.ts';
import { HUNG_APP_SCENARIOS } from './hung-apps.ts';
import { INTERVENTION_SCENARIOS } from './interventions.ts';
import { NEW_KEY_SCENARIOS } from './new-keys.ts';
import { STALL_SCENARIOS } from './stalls.ts';
import { TIME_SCENARIOS } from './time.ts';
import { WITNESS_SCENARIOS } from './witnesses.ts';

export const SCENARIOS: Record<string, () => Promise<void>> = {
  ...CARRIED_SCENARIOS,
  ...CLUSTER_SCENARIOS,
  ...DISTANCE_SCENARIOS,
  ...DURABLE_SCENARIOS,
  ...FAILOVER_SCENARIOS,
  ...GROUP_SCENARIOS,
  ...HEARTBEAT_SCENARIOS,
  ...HISTORY_SCENARIOS,
  ...HUNG_APP_SCENARIOS,
  ...INTERVENTION_SCENARIOS,
  ...NEW_KEY_SCENARIOS,
  ...STALL_SCENARIOS,
  ...TIME_SCENARIOS,
  ...WITNESS_SCENARIOS,
};
