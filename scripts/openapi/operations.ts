import type { ZodMiniType } from 'zod/mini';
import * as requests from '../../src/sidecar/schemas.ts';
import type { RESPONSE_SCHEMAS } from './responses.ts';

/** The very schemas that the sidecar validates with. */
export const REQUEST_SCHEMAS = {
  LockName: requests.lockName,
  LockRequest: requests.lockBody,
  SetRequest: requests.setBody,
  CampaignRequest: requests.campaignBody,
  JoinRequest: requests.joinBody,
  DataPatch: requests.dataBody,
} satisfies Record<string, ZodMiniType>;

type ResponseName = keyof typeof RESPONSE_SCHEMAS;

export interface Operation {
  readonly id: string;
  readonly summary: string;
  readonly body?: keyof typeof REQUEST_SCHEMAS;
  readonly query?: typeof requests.keyQuery;
  /** With none, the answer is 204. */
  readonly answer?: ResponseName;
  /** Beyond those that any route may give. */
  readonly errors?: readonly number[];
  /** It also gives its answer with 503. */
  readonly isCheck?: true;
}

const ASKING = [409, 429, 503];

/** By the method and path of each of the sidecar's routes. */
export const OPERATIONS: Record<string, Operation> = {
  'post /v1/locks/:name/hold': {
    id: 'holdLock',
    summary: 'Wait for the lock, and hold it while this response stays open',
    body: 'LockRequest',
    answer: 'HoldStreamLine',
    errors: ASKING,
  },
  'post /v1/locks/:name/acquire': {
    id: 'acquireLock',
    summary: 'Take the lock until it is released',
    body: 'LockRequest',
    answer: 'Hold',
    errors: [...ASKING, 410],
  },
  'post /v1/lock-sets/hold': {
    id: 'holdLockSet',
    summary: 'Wait for all of several locks, and hold them while this response stays open',
    body: 'SetRequest',
    answer: 'HoldStreamLine',
    errors: ASKING,
  },
  'post /v1/lock-sets/acquire': {
    id: 'acquireLockSet',
    summary: 'Take all of several locks or none, until they are released',
    body: 'SetRequest',
    answer: 'Hold',
    errors: [...ASKING, 410],
  },
  'get /v1/locks/:name': {
    id: 'getLock',
    summary: "The lock's policy, holders, waiters and data",
    query: requests.keyQuery,
    answer: 'Lock',
    errors: [429, 503],
  },
  'get /v1/locks/:name/events': {
    id: 'watchLock',
    summary: "The lock's state, now and on each change",
    query: requests.keyQuery,
    answer: 'StateStreamLine',
    errors: [429, 503],
  },
  'get /v1/holds': { id: 'listHolds', summary: "This sidecar's holds", answer: 'HoldList' },
  'get /v1/holds/:id': {
    id: 'getHold',
    summary: 'The hold, with a fresh window',
    answer: 'Hold',
    errors: [410],
  },
  'delete /v1/holds/:id': {
    id: 'releaseHold',
    summary: 'Release the hold; may be repeated',
    errors: [410],
  },
  'post /v1/holds/:id/renew': {
    id: 'renewHold',
    summary: "Start the hold's ttlSeconds again",
    answer: 'Hold',
    errors: [410],
  },
  'patch /v1/holds/:id/data': {
    id: 'patchData',
    summary: "Set or remove strings in the lock's data, while this exclusive hold stands",
    body: 'DataPatch',
    answer: 'Hold',
    errors: [410, 503],
  },
  'post /v1/elections/:name/campaign': {
    id: 'campaign',
    summary: 'Be a candidate while this response stays open',
    body: 'CampaignRequest',
    answer: 'HoldStreamLine',
    errors: ASKING,
  },
  'put /v1/elections/:name': {
    id: 'joinElection',
    summary: 'Be a candidate, with no open connection',
    body: 'JoinRequest',
    answer: 'Election',
    errors: ASKING,
  },
  'delete /v1/elections/:name': { id: 'leaveElection', summary: 'Resign, and leave the election' },
  'get /v1/elections/:name': {
    id: 'getElection',
    summary: 'Who leads',
    answer: 'Election',
    errors: [429],
  },
  'get /v1/elections/:name/check': {
    id: 'checkElection',
    summary: '200 on the leader, else 503: for a load balancer',
    answer: 'Election',
    errors: [429],
    isCheck: true,
  },
  'get /': {
    id: 'getLeader',
    summary: 'The leader of the first --election, as the classic leader-elector sidecar gave it',
    answer: 'Leader',
  },
  'get /openapi.json': { id: 'getOpenApi', summary: 'This document', answer: 'OpenApi' },
};
