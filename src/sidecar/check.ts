import type { RequestListener } from 'node:http';
import type { Engine } from '../engine/engine.ts';
import { unknownElection } from '../engine/requests/views.ts';
import { LockError } from '../protocol/errors.ts';
import { sendCheck } from './election-routes.ts';
import { sendProblem } from './respond.ts';

/**
 * The one route of the lock API that the pod's network may call. It looks only at elections in
 * which this sidecar stands, so that a stranger can't make it read or watch other Leases.
 */
export function publicCheck(engine: Engine): RequestListener {
  return (request, response) => {
    const name = /^\/v1\/elections\/([a-z0-9.-]{1,63})\/check\/?(\?|$)/.exec(
      request.url ?? '',
    )?.[1];
    if (name === undefined) {
      const detail = 'This port serves /metrics, /healthz, /readyz and /v1/elections/{name}/check.';
      sendProblem(response, new LockError('not-found', detail));
    } else if (engine.elections.candidacies.has(name)) {
      engine.elections.poll(name).then(
        (election) => sendCheck(response, election),
        () => sendCheck(response, unknownElection(name)),
      );
    } else {
      sendCheck(response, unknownElection(name));
    }
  };
}
