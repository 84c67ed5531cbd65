import { randomUUID } from 'node:crypto';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Access, applyObject, callApi, kubeconfigFor } from '../../src/cli/dev/admin.ts';
import { ControlPlane, type ControlPlaneOptions } from '../../src/cli/dev/control-plane.ts';
import { onCleanUp, temporaryDirectory } from './cleanup.ts';
import { eventually } from './eventually.ts';
import { ROOT, type RunOptions, findProgram, run } from './processes.ts';

const GROUP_VERSION = {
  distributedlocks: 'apis/leasehold.dev/v1',
  leases: 'apis/coordination.k8s.io/v1',
  roles: 'apis/rbac.authorization.k8s.io/v1',
  rolebindings: 'apis/rbac.authorization.k8s.io/v1',
  events: 'api/v1',
  pods: 'api/v1',
  secrets: 'api/v1',
  serviceaccounts: 'api/v1',
};

export interface Rule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

const uniqueName = (prefix: string) => `${prefix}-${randomUUID().slice(0, 8)}`;

let kubectlProgram: Promise<string> | undefined;

/** An API server, as one user. */
export class Cluster {
  readonly access: Access;

  constructor(access: Access) {
    this.access = access;
  }

  /** PATCH is a merge patch unless `contentType` says otherwise. */
  request(method: string, path: string, body?: unknown, contentType?: string) {
    const type = contentType ?? (method === 'PATCH' ? 'application/merge-patch+json' : undefined);
    return callApi(this.access, method, path, body, type) as Promise<{ status: number; body: any }>;
  }

  /** A request that must succeed. Gives the body. */
  async call(method: string, path: string, body?: unknown, contentType?: string) {
    const reply = await this.request(method, path, body, contentType);
    if (reply.status < 300) return reply.body;
    throw new Error(`${method} ${path}: ${reply.status} ${reply.body?.message ?? reply.body}`);
  }

  /** Writes a kubeconfig, with a proxy's `server` or another user's `token` if given. */
  writeKubeconfig(namespace = 'default', changes: Partial<Access> = {}) {
    const file = join(temporaryDirectory(), 'kubeconfig');
    writeFileSync(file, kubeconfigFor({ ...this.access, ...changes }, namespace), { mode: 0o600 });
    return file;
  }

  /** A fresh namespace, with the `default` service account that pods need. */
  async namespace(prefix = 'test') {
    const name = uniqueName(prefix);
    await this.call('POST', '/api/v1/namespaces', { metadata: { name } });
    const namespace = new Namespace(this, name);
    await namespace.createServiceAccount('default');
    return namespace;
  }
}

export class Namespace {
  readonly cluster: Cluster;
  readonly name: string;
  /** The administrator's, with this namespace as its default. */
  readonly kubeconfig: string;

  constructor(cluster: Cluster, name: string) {
    this.cluster = cluster;
    this.name = name;
    this.kubeconfig = cluster.writeKubeconfig(name);
  }

  path(resource: keyof typeof GROUP_VERSION, name?: string) {
    const collection = `/${GROUP_VERSION[resource]}/namespaces/${this.name}/${resource}`;
    return name ? `${collection}/${name}` : collection;
  }

  /** The object, or `undefined` if there is none. */
  async get(resource: keyof typeof GROUP_VERSION, name: string) {
    const { status, body } = await this.cluster.request('GET', this.path(resource, name));
    if (status !== 200 && status !== 404) throw new Error(`${status} ${body.message}`);
    return status === 200 ? body : undefined;
  }

  async list(resource: keyof typeof GROUP_VERSION): Promise<any[]> {
    return (await this.cluster.call('GET', this.path(resource))).items;
  }

  create(resource: keyof typeof GROUP_VERSION, object: object) {
    return this.cluster.call('POST', this.path(resource), object);
  }

  patch(resource: keyof typeof GROUP_VERSION, name: string, mergePatch: object) {
    return this.cluster.call('PATCH', this.path(resource, name), mergePatch);
  }

  delete(resource: keyof typeof GROUP_VERSION, name: string) {
    return this.cluster.call('DELETE', this.path(resource, name));
  }

  /** Creates or changes a DistributedLock, and waits until an operator has put `spec` in force. */
  async declareLock(name: string, spec: object = {}) {
    const lock = { apiVersion: 'leasehold.dev/v1', kind: 'DistributedLock', metadata: { name } };
    await applyObject(this.cluster.access, this.path('distributedlocks', name), { ...lock, spec });
    return eventually(async () => {
      const current = await this.get('distributedlocks', name);
      const { observedGeneration, conditions = [] } = current.status ?? {};
      const ready = conditions.some((c: any) => c.type === 'Ready' && c.status === 'True');
      if (ready && observedGeneration === current.metadata.generation) return current;
      throw new Error(`${name} is not Ready: ${JSON.stringify(current.status)}`);
    });
  }

  async kubectl(args: string[], options: RunOptions = {}) {
    const flags = [`--kubeconfig=${this.kubeconfig}`, `--cache-dir=${this.kubeconfig}.cache`];
    kubectlProgram ??= findProgram('kubectl');
    return run(await kubectlProgram, [...flags, ...args], options);
  }

  async createServiceAccount(name: string) {
    const account = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name } };
    await applyObject(this.cluster.access, this.path('serviceaccounts', name), account);
  }

  /** A service account with `rules` in this namespace, in force by the time that this resolves. */
  async serviceAccount(rules: Rule[] = [], name = uniqueName('account')) {
    await this.createServiceAccount(name);
    const path = `${this.path('serviceaccounts', name)}/token`;
    const { token } = (await this.cluster.call('POST', path, { spec: {} })).status;
    const cluster = new Cluster({ ...this.cluster.access, token });
    const [rule] = rules;
    if (rule) {
      await this.create('roles', { metadata: { name }, rules });
      await this.create('rolebindings', {
        metadata: { name },
        roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name },
        subjects: [{ kind: 'ServiceAccount', name, namespace: this.name }],
      });
      await eventually(() => this.#allows(cluster, rule));
    }
    return {
      name,
      token: token as string,
      cluster,
      kubeconfig: cluster.writeKubeconfig(this.name),
    };
  }

  async #allows(user: Cluster, { apiGroups, resources, verbs, resourceNames }: Rule) {
    const [resource, subresource] = resources[0]!.split('/');
    const target = { group: apiGroups[0], resource, subresource, name: resourceNames?.[0] };
    const spec = { resourceAttributes: { ...target, namespace: this.name, verb: verbs[0] } };
    const path = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
    return (await user.call('POST', path, { spec })).status.allowed === true;
  }
}

/** The control plane that all of test/integration shares. A test never stops or reconfigures it. */
export function sharedCluster() {
  const access = process.env.TEST_CLUSTER;
  if (!access) throw new Error('only tests in test/integration have a shared cluster');
  return new Cluster(JSON.parse(access));
}

export function freshNamespace(prefix?: string) {
  return sharedCluster().namespace(prefix);
}

/** A control plane of the caller's own, with the CRD, whose parts it may stop and start. */
export async function startCluster(options: ControlPlaneOptions = {}) {
  const crds = join(ROOT, 'crds');
  const crdDirectory = existsSync(crds) ? crds : undefined;
  const plane = await ControlPlane.prepare({ crdDirectory, skipFsync: true, ...options });
  onCleanUp(() => plane.stop());
  await plane.start();
  return Object.assign(new Cluster(plane.access), { plane });
}
