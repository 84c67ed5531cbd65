// The routes that only `leasehold sidecar --standalone` serves.
import { systemClock, systemRandom } from '../../src/cli/system.ts';
import { MemoryCluster } from '../../src/standalone/cluster.ts';
import { RIVAL_ROUTES, forRival, testingRoutes } from '../../src/standalone/routes.ts';
import { OPERATIONS, type Operation } from './operations.ts';

export const TESTING_TAG = {
  name: 'testing',
  description: 'For the tests of an app. A sidecar without --standalone answers these with 404.',
};

export const TESTING_ROUTES = testingRoutes(
  new MemoryCluster({ clock: systemClock, random: systemRandom }),
);

function asRival([route, operation]: [string, Operation]): [string, Operation] {
  const { id, summary, errors = [] } = operation;
  const rival = { id: `${id}AsRival`, summary: `As another pod: ${summary}` };
  return [forRival(route), { ...operation, ...rival, errors: [...errors, 429] }];
}

export const TESTING_OPERATIONS: Record<string, Operation> = {
  ...Object.fromEntries(
    Object.entries(OPERATIONS)
      .filter(([route]) => RIVAL_ROUTES.has(route))
      .map(asRival),
  ),
  'delete /v1/testing/rivals/:rival': {
    id: 'crashRival',
    summary: 'Stop a rival as a crash would: its holds stay until they expire',
  },
  'post /v1/testing/locks/:name/revoke': {
    id: 'revokeLock',
    summary: "Ask the lock's holders to yield, or remove them",
    body: 'RevokeRequest',
    answer: 'HolderList',
  },
  'put /v1/testing/outage': {
    id: 'beginOutage',
    summary: 'Cut the sidecar off from its locks',
    body: 'OutageRequest',
  },
  'delete /v1/testing/outage': { id: 'endOutage', summary: 'End the outage' },
};
