import type { Address, Failure } from '../../engine/store.ts';
import { type KubeFailure, REASON, isTransient } from '../../kube/failure.ts';

const KEY_RIGHTS = '. Each key has a Lease of its own, so give that rule no resourceNames.';

export function failed(address: Address, failure: KubeFailure): Failure {
  const refusal = failure.reason === REASON.missingRule ? 'forbidden' : 'rejected';
  const advice = refusal === 'forbidden' && address.key !== undefined ? KEY_RIGHTS : '';
  return {
    kind: 'failed',
    code: isTransient(failure) ? 'unavailable' : refusal,
    detail: failure.message + advice,
    retryAfterMs: failure.retryAfterMs,
  };
}
