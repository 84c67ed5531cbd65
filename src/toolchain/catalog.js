// The toolchain is plain JavaScript because it has to run on Node 20, to fetch Node 24.
import { NODE_MAJOR } from './node-version.js';

/**
 * @typedef {object} Platform
 * @property {string} os `linux` or `darwin`
 * @property {string} arch as Go names it: `amd64` or `arm64`
 *
 * @typedef {object} Release One download from a program's makers.
 * @property {string} url
 * @property {string} checksumsUrl The makers' published SHA-256 or SHA-512 of it.
 * @property {string} [binDir] Where the programs are in the archive. Without it, `url` is the program.
 *
 * @typedef {object} Package
 * @property {string} name On conda-forge.
 * @property {string} version The version to install if the machine has none that is recent enough.
 * @property {string} oldest The oldest version that is used if the machine has it.
 * @property {Record<string, string[]>} programs Each with the arguments that print its version.
 * @property {(platform: Platform, program: string) => Release} [release]
 */

const NODE = '24.16.0';
const KUBERNETES = '1.34.3';
const OLDEST_KUBERNETES = '1.29';
const KIND = '0.31.0';
const HELM = '4.2.0';
const GO = '1.26.3';
const PROMETHEUS = '2.34.0';
/** conda-forge's etcd is 3.4, whose own releases have no build for Apple silicon. */
const ETCD_RELEASE = '3.5.21';
/** Kubernetes builds its servers for Linux alone; its envtest bundle has one for macOS. */
const ENVTEST_RELEASE = '1.34.1';

const VERSION = ['--version'];

/**
 * @param {Platform} platform
 * @param {string} program
 * @returns {Release}
 */
function kubernetesRelease({ os, arch }, program) {
  if (os === 'darwin' && program === 'kube-apiserver') {
    const tag = `envtest-v${ENVTEST_RELEASE}`;
    const url = `https://github.com/kubernetes-sigs/controller-tools/releases/download/${tag}/${tag}-${os}-${arch}.tar.gz`;
    return { url, checksumsUrl: `${url}.sha512`, binDir: 'controller-tools/envtest' };
  }
  const url = `https://dl.k8s.io/release/v${KUBERNETES}/bin/${os}/${arch}/${program}`;
  return { url, checksumsUrl: `${url}.sha256` };
}

/** @type {readonly Package[]} */
export const CATALOG = [
  {
    name: 'nodejs',
    version: NODE,
    oldest: String(NODE_MAJOR),
    programs: { node: VERSION },
    release({ os, arch }) {
      const base = `https://nodejs.org/dist/v${NODE}`;
      const name = `node-v${NODE}-${os}-${arch === 'amd64' ? 'x64' : arch}`;
      const checksumsUrl = `${base}/SHASUMS256.txt`;
      return { url: `${base}/${name}.tar.gz`, checksumsUrl, binDir: `${name}/bin` };
    },
  },
  {
    name: 'etcd',
    version: '3.4.16',
    oldest: '3.4',
    programs: { etcd: VERSION, etcdctl: ['version'] },
    release({ os, arch }) {
      const base = `https://github.com/etcd-io/etcd/releases/download/v${ETCD_RELEASE}`;
      const name = `etcd-v${ETCD_RELEASE}-${os}-${arch}`;
      const url = `${base}/${name}.${os === 'darwin' ? 'zip' : 'tar.gz'}`;
      return { url, checksumsUrl: `${base}/SHA256SUMS`, binDir: name };
    },
  },
  {
    name: 'kubernetes-server',
    version: KUBERNETES,
    oldest: OLDEST_KUBERNETES,
    programs: {
      'kube-apiserver': VERSION,
      'kube-controller-manager': VERSION,
      'kube-scheduler': VERSION,
    },
    release: kubernetesRelease,
  },
  {
    name: 'kubernetes-node',
    version: KUBERNETES,
    oldest: OLDEST_KUBERNETES,
    programs: { kubelet: VERSION, 'kube-proxy': VERSION },
    release: kubernetesRelease,
  },
  {
    name: 'kubernetes-client',
    version: KUBERNETES,
    // kubectl supports servers within one minor version of its own.
    oldest: '1.33',
    programs: { kubectl: ['version', '--client'] },
    release: kubernetesRelease,
  },
  {
    name: 'kubernetes-helm',
    version: HELM,
    oldest: '3.14',
    programs: { helm: ['version', '--short'] },
    release({ os, arch }) {
      const url = `https://get.helm.sh/helm-v${HELM}-${os}-${arch}.tar.gz`;
      return { url, checksumsUrl: `${url}.sha256sum`, binDir: `${os}-${arch}` };
    },
  },
  {
    name: 'kind',
    version: KIND,
    oldest: '0.22',
    programs: { kind: ['version'] },
    release({ os, arch }) {
      const url = `https://github.com/kubernetes-sigs/kind/releases/download/v${KIND}/kind-${os}-${arch}`;
      return { url, checksumsUrl: `${url}.sha256sum` };
    },
  },
  {
    name: 'prometheus',
    version: PROMETHEUS,
    oldest: '2.34',
    programs: { prometheus: VERSION },
    release({ os, arch }) {
      const base = `https://github.com/prometheus/prometheus/releases/download/v${PROMETHEUS}`;
      const name = `prometheus-${PROMETHEUS}.${os}-${arch}`;
      const checksumsUrl = `${base}/sha256sums.txt`;
      return { url: `${base}/${name}.tar.gz`, checksumsUrl, binDir: name };
    },
  },
  {
    // The build without cgo needs no C compiler.
    name: 'go-nocgo',
    version: GO,
    oldest: '1.25',
    // gofmt prints no version, so the pinned one is always used.
    programs: { go: ['version'], gofmt: ['-h'] },
    release({ os, arch }) {
      const url = `https://dl.google.com/go/go${GO}.${os}-${arch}.tar.gz`;
      return { url, checksumsUrl: `${url}.sha256`, binDir: 'go/bin' };
    },
  },
  {
    name: 'redis-server',
    version: '8.8.0',
    oldest: '7',
    programs: { 'redis-server': VERSION, 'redis-cli': VERSION },
  },
  {
    name: 'postgresql',
    version: '18.6',
    oldest: '14',
    programs: { postgres: VERSION, initdb: VERSION, pg_ctl: VERSION, psql: VERSION },
  },
  { name: 'actionlint', version: '1.7.12', oldest: '1.7', programs: { actionlint: VERSION } },
  { name: 'shellcheck', version: '0.11.0', oldest: '0.9', programs: { shellcheck: VERSION } },
  { name: 'ruff', version: '0.16.9', oldest: '0.16', programs: { ruff: VERSION } },
  { name: 'mypy', version: '2.3.0', oldest: '2.3', programs: { mypy: VERSION } },
  { name: 'flit', version: '3.11.0', oldest: '3.4', programs: { flit: VERSION } },
  { name: 'staticcheck', version: '2026.1', oldest: '2026.1', programs: { staticcheck: VERSION } },
  {
    name: 'openjdk',
    version: '17.0.18',
    oldest: '17',
    programs: { java: VERSION, javac: VERSION },
  },
  { name: 'checkstyle', version: '13.3.0', oldest: '10.17', programs: { checkstyle: VERSION } },
];
