import type { ListenAddress } from '../../telemetry/listen.ts';
import type { Settings } from './annotations.ts';
import { type Container, type Mount, type Pod, type Variable, literal } from './pod.ts';

export const SIDECAR_NAME = 'leasehold';

/** Only the injected sidecar has it. */
export const POD_UID_VARIABLE = 'LEASEHOLD_POD_UID';

const IMAGE_USER = 65_532;

/** What the cluster's administrator chose. No annotation changes any of it. */
export interface SidecarTemplate {
  readonly image: string;
  readonly imagePullPolicy?: string | undefined;
  readonly imagePullSecrets: readonly string[];
  readonly resources: object;
}

/** Exits with 0 once the health server, whose address is its argument, answers. */
const PROBE_SCRIPT =
  "require('http').get({...JSON.parse(process.argv[1]),path:'/readyz'}," +
  'r=>process.exit(r.statusCode===200?0:1))';

function fromField(name: string, fieldPath: string): Variable {
  return { name, valueFrom: { fieldRef: { apiVersion: 'v1', fieldPath } } };
}

function health(address: ListenAddress): object {
  // The start-up probe holds the app back until the sidecar listens.
  const startup = { periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120 };
  if ('path' in address || ![undefined, '0.0.0.0', '::'].includes(address.host)) {
    // Out of the kubelet's reach. A second Node is too heavy to start for liveness too.
    const where = JSON.stringify('path' in address ? { socketPath: address.path } : address);
    const command = ['node', '-e', PROBE_SCRIPT, literal(where)];
    return { startupProbe: { exec: { command }, ...startup } };
  }
  const { port } = address;
  return {
    ports: [{ name: 'leasehold', containerPort: port, protocol: 'TCP' }],
    startupProbe: { httpGet: { path: '/readyz', port }, ...startup },
    // A restart costs every hold, so it takes a minute without an answer.
    livenessProbe: {
      httpGet: { path: '/healthz', port },
      periodSeconds: 10,
      timeoutSeconds: 5,
      failureThreshold: 6,
    },
  };
}

/** A native sidecar that passes Pod Security `restricted`. */
export function sidecarContainer(
  pod: Pod,
  template: SidecarTemplate,
  settings: Settings,
  volumeMounts: readonly Mount[],
): Container {
  const container = {
    name: SIDECAR_NAME,
    image: template.image,
    imagePullPolicy: template.imagePullPolicy,
    args: ['sidecar'],
    restartPolicy: 'Always',
    env: [
      fromField('LEASEHOLD_POD_NAME', 'metadata.name'),
      fromField(POD_UID_VARIABLE, 'metadata.uid'),
      fromField('LEASEHOLD_NAMESPACE', 'metadata.namespace'),
      ...settings.env,
    ],
    resources: template.resources,
    volumeMounts,
    terminationMessagePolicy: 'FallbackToLogsOnError',
    securityContext: {
      runAsNonRoot: true,
      // Otherwise left to the pod or the image, since some platforms assign each namespace its own.
      ...(pod.spec.securityContext?.runAsUser === 0 && { runAsUser: IMAGE_USER }),
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    },
    ...health(settings.metricsListen),
  };
  return container;
}
