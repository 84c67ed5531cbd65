import type { ListenAddress } from '../../telemetry/listen.ts';
import { type Container, literal } from './pod.ts';

const READY_PATH = '/readyz';

/** Probes spell out the API server's defaults, so that a second call finds nothing to change. */
const PROBE = { timeoutSeconds: 5, successThreshold: 1 };

/** The `preStop` hook uses up the pod's grace period, so it gives up on a sidecar that is stuck. */
const PRE_STOP_TIMEOUT_MS = 3000;

// Each script takes an address as its argument. `agent:false` keeps a proxy from the environment
// out of the call.

/** Exits with 0 once the health server answers. */
const PROBE_SCRIPT =
  `require('http').get({...JSON.parse(process.argv[1]),agent:false,path:'${READY_PATH}'},` +
  'r=>process.exit(r.statusCode===200?0:1))';

/** Tells the lock API that the pod is terminating. It exits with 0 whatever happens. */
const PRE_STOP_SCRIPT =
  `const end=()=>process.exit(0);setTimeout(end,${PRE_STOP_TIMEOUT_MS});` +
  "require('http').request({...JSON.parse(process.argv[1]),agent:false," +
  "method:'POST',path:'/v1/terminating'},end).on('error',end).end()";

/** The hosts that stand for every address of the pod, each with a loopback address that it covers. */
const WILDCARDS = new Map([
  [undefined, '127.0.0.1'],
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** Runs `script` inside the sidecar's container, where loopback and sockets can be reached. */
function exec(script: string, address: ListenAddress): object {
  const where =
    'path' in address
      ? { socketPath: address.path }
      : { host: WILDCARDS.get(address.host) ?? address.host, port: address.port };
  return { exec: { command: ['node', '-e', script, literal(JSON.stringify(where))] } };
}

/**
 * The kubelet sends a native sidecar SIGTERM only after the app has exited, but runs this hook at
 * once, so the app is asked to yield while it still can.
 */
export function lifecycle(api: ListenAddress): object {
  return { preStop: exec(PRE_STOP_SCRIPT, api) };
}

/** Whether the kubelet probes `sidecar` directly. A mesh's injector points the probe at its proxy. */
export function isProbedDirectly({ startupProbe }: Container, address: ListenAddress): boolean {
  const { path, port } = startupProbe?.httpGet ?? {};
  return 'port' in address && port === address.port && path === READY_PATH;
}

/**
 * The sidecar's port and probes. In a mesh, a probe from the kubelet passes through the proxy, which
 * may start only after that probe has passed, or may refuse a call without mutual TLS.
 */
export function health(address: ListenAddress, inMesh: boolean): object {
  const port = 'port' in address && WILDCARDS.has(address.host) ? address.port : undefined;
  const ports =
    port === undefined ? undefined : [{ name: 'leasehold', containerPort: port, protocol: 'TCP' }];
  // The start-up probe holds the app back until the sidecar listens.
  const startup = { ...PROBE, periodSeconds: 1, failureThreshold: 120 };
  if (port === undefined || inMesh) {
    // There is no liveness probe here, because starting a second Node for each one costs too much.
    const startupProbe = { ...exec(PROBE_SCRIPT, address), ...startup };
    return { ports, startupProbe, livenessProbe: undefined };
  }
  return {
    ports,
    startupProbe: { httpGet: { path: READY_PATH, port, scheme: 'HTTP' }, ...startup },
    // A restart loses every hold, so it happens only after a minute without an answer.
    livenessProbe: {
      httpGet: { path: '/healthz', port, scheme: 'HTTP' },
      ...PROBE,
      periodSeconds: 10,
      failureThreshold: 6,
    },
  };
}
