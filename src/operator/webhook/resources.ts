import { sizeOf } from '../../kube/quantity.ts';
import type { Amounts, Container, Pod, Resources } from './pod.ts';

/** These decide a pod's QoS class, and a quota on one demands it of every container. */
const COMPUTE = ['cpu', 'memory'] as const;

/** What the sidecar gets where the pod needs an amount and the administrator has set none. */
const FALLBACK = {
  requests: { cpu: '10m', memory: '96Mi' },
  limits: { cpu: '500m', memory: '256Mi' },
} as const;

/** With a lower limit, Node would start so slowly that the probe and the hook could time out. */
const LEAST_CPU_LIMIT = '100m';

function largest(...quantities: Amounts[string][]): Amounts[string] {
  return quantities.reduce((a, b) => (sizeOf(b) > sizeOf(a) ? b : a));
}

function isGuaranteed({ resources }: Container): boolean {
  return COMPUTE.every((name) => {
    const limit = sizeOf(resources?.limits?.[name]);
    return limit > 0 && limit === sizeOf(resources?.requests?.[name]);
  });
}

/** A LimitRange's maximum admits the app's own limits, so the sidecar's goes no higher than they. */
function cpuLimit(others: readonly Container[]): Amounts[string] {
  const limits = others.map(({ resources }) => resources?.limits?.cpu ?? 0);
  const highest = largest(LEAST_CPU_LIMIT, ...limits);
  return sizeOf(highest) < sizeOf(FALLBACK.limits.cpu) ? highest : FALLBACK.limits.cpu;
}

/**
 * Fits the `configured` resources to the pod's `others` containers, so that the sidecar neither
 * gets the pod refused by a quota nor costs it the Guaranteed class.
 */
export function fitResources(
  configured: Resources,
  pod: Pod,
  others: readonly Container[],
): Resources {
  const requests = { ...configured.requests };
  const limits = { ...configured.limits };
  const shared = { ...pod.spec.resources?.requests, ...pod.spec.resources?.limits };
  const guaranteed = others.every(isGuaranteed);
  for (const name of COMPUTE) {
    const allSet = (section: keyof Resources): boolean =>
      others.every(({ resources }) => resources?.[section]?.[name] !== undefined);
    const request = requests[name] ?? limits[name] ?? FALLBACK.requests[name];
    if (name in shared) {
      // The pod has one budget for all its containers, which an amount on top could exceed.
      delete requests[name];
      delete limits[name];
    } else if (guaranteed) {
      // The whole limit is reserved on the node, so the CPU limit is the least that works.
      const least = name === 'cpu' ? LEAST_CPU_LIMIT : FALLBACK.limits[name];
      requests[name] = limits[name] ??= largest(request, least);
    } else if (allSet('requests')) {
      requests[name] = request;
      if (!allSet('limits')) continue;
      limits[name] ??= largest(request, name === 'cpu' ? cpuLimit(others) : FALLBACK.limits[name]);
    }
  }
  return {
    ...(Object.keys(requests).length > 0 && { requests }),
    ...(Object.keys(limits).length > 0 && { limits }),
  };
}
