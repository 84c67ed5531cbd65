// Usage: isolate.sh node node.ts IMAGE_DIR COMMAND [ARG...]
// Starts a one-node cluster with those images, and runs COMMAND against it.
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { SERVICE_RANGE } from '../../../src/cli/dev/control-plane.ts';
import * as support from '../../support/index.ts';
import { step } from '../step.ts';
import { PAUSE_IMAGE } from './images.ts';

const { findProgram, output, run, startProcess } = support;

const POD_RANGE = '10.88.0.0/24';
const NODE_ADDRESS = '10.88.0.1';
const BRIDGE = 'pods0';

const directory = support.temporaryDirectory();

function writeConfig(name: string, content: string) {
  writeFileSync(join(directory, name), content);
  return join(directory, name);
}

async function startNetwork() {
  const commands = [
    'link set lo up',
    // A fixed address, or the bridge's changes as pods come and go.
    `link add ${BRIDGE} address 02:00:00:00:00:01 type bridge`,
    `address add ${NODE_ADDRESS}/24 dev ${BRIDGE}`,
    `link set ${BRIDGE} up`,
    `route add ${SERVICE_RANGE} dev ${BRIDGE}`,
  ];
  await output('ip', ['-batch', '-'], { input: `${commands.join('\n')}\n` });
  const ipam = { type: 'host-local', subnet: POD_RANGE, routes: [{ dst: SERVICE_RANGE }] };
  const plugins = [{ type: 'bridge', bridge: BRIDGE, isGateway: true, hairpinMode: true, ipam }];
  mkdirSync(join(directory, 'cni'));
  writeConfig('cni/pods.conflist', JSON.stringify({ cniVersion: '1.0.0', name: 'pods', plugins }));
}

async function startRuntime(images: string) {
  const config = `
    version = 2
    disabled_plugins = ["io.containerd.internal.v1.opt"]
    [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "${PAUSE_IMAGE}"
      cni = { bin_dir = "/usr/lib/cni", conf_dir = "${directory}/cni" }
      # None of these can be had inside another sandbox.
      disable_apparmor = true
      disable_hugetlb_controller = true
      restrict_oom_score_adj = true`;
  const containerd = startProcess('containerd', ['--config', writeConfig('runtime.toml', config)]);
  await containerd.until('answered', async () => (await run('ctr', ['version'])).code === 0);
  for (const archive of readdirSync(images)) {
    await output('ctr', ['--namespace=k8s.io', 'images', 'import', join(images, archive)]);
  }
}

async function startKubelet(cluster: support.Cluster, kubeconfig: string) {
  const config = stringify({
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    // Only this network namespace can reach it.
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    // It doesn't own the machine, so it polices neither memory nor disk.
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    evictionHard: { 'memory.available': '0%' },
    imageGCHighThresholdPercent: 100,
    failSwapOn: false,
    oomScoreAdj: 0,
    makeIPTablesUtilChains: false,
    resolvConf: '',
    volumePluginDir: join(directory, 'volume-plugins'),
  });
  const kubelet = startProcess(await findProgram('kubelet'), [
    `--config=${writeConfig('kubelet.yaml', config)}`,
    `--kubeconfig=${kubeconfig}`,
    `--node-ip=${NODE_ADDRESS}`,
  ]);
  await kubelet.until('became Ready', async () => {
    const { body } = await cluster.request('GET', `/api/v1/nodes/${hostname()}`);
    return body.status?.conditions?.some((c) => c.type === 'Ready' && c.status === 'True');
  });
}

const [images, ...command] = process.argv.slice(2);
if (hostname() !== 'leasehold-e2e') throw new Error('run this through isolate.sh');

console.log('Starting a node...');
await startNetwork();
const cluster = await support.startCluster({
  address: NODE_ADDRESS,
  controllers: ['*'],
  crdDirectory: undefined,
  apiServerArgs: [
    '--kubelet-preferred-address-types=InternalIP',
    '--enable-admission-plugins=OwnerReferencesPermissionEnforcement',
  ],
});
const { kubeconfig } = cluster.plane;
const asAdmin = `--kubeconfig=${kubeconfig}`;
startProcess(await findProgram('kube-scheduler'), [
  asAdmin,
  '--leader-elect=false',
  '--secure-port=0',
]);
await startRuntime(images!);
await startKubelet(cluster, kubeconfig);
const proxy = startProcess(await findProgram('kube-proxy'), [
  asAdmin,
  '--masquerade-all',
  // Zero leaves the machine's own settings alone.
  '--conntrack-max-per-core=0',
  '--oom-score-adj=0',
]);
await proxy.until('routed a Service', async () =>
  (await output('iptables', ['--table=nat', '--list-rules'])).includes('default/kubernetes'),
);

const E2E_API_SERVER_PID = String(cluster.plane.apiServer.child.pid);
const env = { E2E_KUBECONFIG: kubeconfig, E2E_ON_NODE: 'env', E2E_API_SERVER_PID };
const passed = await step(command, env).then(
  () => true,
  () => false,
);
// Ending the namespaces ends everything in them.
process.exit(passed ? 0 : 1);
