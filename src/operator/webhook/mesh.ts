import type { Container } from './pod.ts';

const MESH_CONTAINER =
  /^(istio-(proxy|init|validation)|linkerd-(proxy|init|network-validator)|kuma-(sidecar|init|validation)|consul-(dataplane|connect-inject-init))$/;

/** Recognises the proxies of Istio, Linkerd, Kuma and Consul, and the init containers that prepare them. */
export function isMeshContainer({ name }: Container): boolean {
  return MESH_CONTAINER.test(name);
}
