import { posix } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { SERVICE_ACCOUNT_DIR } from '../../kube/discovery.ts';
import { type ListenAddress, formatAddress } from '../../telemetry/listen.ts';
import { type FlagParsers, PREFIX, type Settings, settingsOf } from './annotations.ts';
import {
  POD_UID_VARIABLE,
  SIDECAR_NAME,
  type SidecarTemplate,
  sidecarContainer,
} from './container.ts';
import { type Container, type Mount, type Pod, Refusal, literal } from './pod.ts';

export interface Injector {
  readonly template: SidecarTemplate;
  readonly parsers: FlagParsers;
  /** Pods here must start without the operator, the operator's own among them. */
  readonly exemptNamespaces: readonly string[];
}

export interface PatchOperation {
  readonly op: 'add';
  readonly path: string;
  readonly value: unknown;
}

/** The proxies of Istio, Linkerd, Kuma and Consul, and the init containers that prepare them. */
const MESH_CONTAINER =
  /^(istio-(proxy|init|validation)|linkerd-(proxy|init|network-validator)|kuma-(sidecar|init|validation)|consul-(dataplane|connect-inject-init))$/;

function socketMounts(address: ListenAddress, name: string): Mount[] {
  return 'path' in address ? [{ name, mountPath: posix.dirname(address.path) }] : [];
}

/** Tells an app's container where the sidecar is. */
function connect(container: Container, url: string, mounts: readonly Mount[]): Container {
  const { env = [], volumeMounts = [] } = container;
  const missing = mounts.filter(({ name, mountPath }) => {
    const there = volumeMounts.find((mount) => mount.mountPath === mountPath);
    if (there && there.name !== name) {
      throw new Refusal(
        `container ${container.name} mounts a volume at ${mountPath}, where the sidecar's socket ` +
          `goes. Choose another directory with the annotation ${PREFIX}listen.`,
      );
    }
    return !there;
  });
  const told = env.some(({ name }) => name === 'LEASEHOLD_URL');
  return {
    ...container,
    // First, so that the container's other variables can refer to it.
    env: told ? env : [{ name: 'LEASEHOLD_URL', value: literal(url) }, ...env],
    ...(missing.length > 0 && { volumeMounts: [...volumeMounts, ...missing] }),
  };
}

function checkPorts(containers: readonly Container[], { listen, metricsListen }: Settings): void {
  for (const [flag, address] of Object.entries({ listen, 'metrics-listen': metricsListen })) {
    if ('path' in address) continue;
    const rival = containers.find(({ ports }) =>
      ports?.some(
        (port) => port.containerPort === address.port && (port.protocol ?? 'TCP') === 'TCP',
      ),
    );
    if (!rival) continue;
    throw new Refusal(
      `container ${rival.name} uses port ${address.port}, and so would the sidecar. ` +
        `Move the sidecar with the annotation ${PREFIX}${flag}.`,
    );
  }
}

/** The API server mounts the token before it calls webhooks, unless the pod or account opts out. */
function tokenMount(containers: readonly Container[]): Mount {
  const mounts = containers.flatMap((container) => container.volumeMounts ?? []);
  const mount = mounts.find(({ mountPath }) => mountPath === SERVICE_ACCOUNT_DIR);
  if (mount) return { name: mount.name, mountPath: SERVICE_ACCOUNT_DIR, readOnly: true };
  throw new Refusal(
    'the pod has no service account token, which the sidecar needs to reach its Leases. ' +
      "Set automountServiceAccountToken: true in the pod's spec.",
  );
}

function withNamed<T extends { readonly name: string }>(
  existing: readonly T[] | undefined,
  wanted: readonly T[],
): readonly T[] | undefined {
  const missing = wanted.filter(({ name }) => !existing?.some((item) => item.name === name));
  return missing.length > 0 ? [...(existing ?? []), ...missing] : existing;
}

/**
 * The JSON patch that gives a pod its sidecar; empty if there is nothing to do. Run again after
 * other webhooks, it keeps the sidecar behind a mesh proxy. Throws `Refusal`.
 */
export function inject(pod: Pod, namespace: string, injector: Injector): PatchOperation[] {
  if (pod.metadata?.labels?.[`${PREFIX}inject`] !== 'true') return [];
  if (injector.exemptNamespaces.includes(namespace)) return [];
  const { containers, initContainers = [], volumes, imagePullSecrets, os } = pod.spec;
  const present = [...initContainers, ...containers].find(({ name }) => name === SIDECAR_NAME);
  const injected = initContainers.find(
    (container) =>
      container === present && container.env?.some(({ name }) => name === POD_UID_VARIABLE),
  );
  // The pod brings a sidecar of its own.
  if (present && !injected) return [];
  if (os?.name === 'windows') throw new Refusal('the sidecar runs on Linux only.');

  const { template, parsers } = injector;
  const settings = settingsOf(pod, parsers);
  const inits = initContainers.filter((container) => container !== injected);
  checkPorts([...inits, ...containers], settings);
  const shared = socketMounts(settings.listen, 'leasehold-socket');
  const own = socketMounts(settings.metricsListen, 'leasehold-metrics').filter(
    ({ mountPath }) => mountPath !== shared[0]?.mountPath,
  );
  const sidecar =
    injected ??
    sidecarContainer(pod, template, settings, [
      tokenMount([...containers, ...inits]),
      ...shared,
      ...own,
    ]);

  const address = formatAddress(settings.listen);
  const url = 'path' in settings.listen ? address : `http://${address}`;
  const served = (container: Container): Container =>
    MESH_CONTAINER.test(container.name) ? container : connect(container, url, shared);
  const firstOfApp = inits.findIndex(({ name }) => !MESH_CONTAINER.test(name));
  const wanted = {
    initContainers: inits
      .map(served)
      .toSpliced(firstOfApp < 0 ? inits.length : firstOfApp, 0, sidecar),
    containers: containers.map(served),
    volumes: withNamed(
      volumes,
      [...shared, ...own].map(({ name }) => ({ name, emptyDir: {} })),
    ),
    imagePullSecrets: withNamed(
      imagePullSecrets,
      template.imagePullSecrets.map((name) => ({ name })),
    ),
  };
  return Object.entries(wanted)
    .filter(([field, value]) => !isDeepStrictEqual(value, pod.spec[field as keyof typeof wanted]))
    .map(([field, value]) => ({ op: 'add', path: `/spec/${field}`, value }));
}
