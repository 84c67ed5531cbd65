import type { KubeFailure } from '../../kube/failure.ts';
import { type KubeObject, LEASES, type Resource } from '../../kube/resources.ts';
import { listAll } from '../../kube/watch.ts';
import { decode } from '../../lock/codec.ts';
import {
  DISTRIBUTED_LOCKS,
  type DistributedLock,
  MANAGED_SELECTOR,
} from '../../operator/resource.ts';
import { type Lease, copyOf } from '../../stores/lease-object.ts';
import type { Cluster } from '../cluster.ts';
import type { DoctorFlags } from '../commands/doctor.ts';
import { age, someOf } from '../terminal.ts';
import { lockStatus } from './lock-status.ts';

export interface Finding {
  /** `unknown`: it couldn't be checked. */
  readonly result: 'ok' | 'warn' | 'fail' | 'unknown';
  readonly detail: string;
  readonly fix?: string;
}

export interface Patient extends Cluster {
  readonly lock: string | undefined;
  readonly flags: DoctorFlags;
}

const OLDEST_MINOR = 29;

const LOCK_VERBS = ['get', 'list', 'watch', 'create', 'update'];

const NAMESPACES: Resource = { group: '', version: 'v1', plural: 'namespaces' };
const WEBHOOKS: Resource = {
  group: 'admissionregistration.k8s.io',
  version: 'v1',
  plural: 'mutatingwebhookconfigurations',
};

const INSTALL = 'Install the Helm chart, as docs/install.md describes';

const ok = (detail: string): Finding => ({ result: 'ok', detail });
const fail = (detail: string, fix: string): Finding => ({ result: 'fail', detail, fix });
const unknown = ({ message }: KubeFailure): Finding => ({ result: 'unknown', detail: message });

export async function checkConnection({ client }: Patient): Promise<Finding> {
  const reply = await client.getPath<{ gitVersion?: string } | null>('/version');
  if (!reply.ok) {
    const fix =
      reply.status === 401
        ? "Log in again, or renew the kubeconfig's credentials."
        : 'Check --kubeconfig and --context, and that `kubectl version` reaches the cluster.';
    return fail(reply.message, fix);
  }
  const version = reply.body?.gitVersion ?? 'of an unknown version';
  const detail = `Kubernetes ${version} at ${client.server}`;
  const tooOld = Number(/^v1\.(\d+)/.exec(version)?.[1]) < OLDEST_MINOR;
  return tooOld ? fail(detail, `Upgrade the cluster to 1.${OLDEST_MINOR} or later.`) : ok(detail);
}

export async function checkNamespace({ client, namespace }: Patient): Promise<Finding> {
  const reply = await client.call<KubeObject>('get', { resource: NAMESPACES, name: namespace });
  if (reply.ok && !reply.body.metadata.deletionTimestamp) return ok(namespace);
  if (reply.ok) return fail(`${namespace} is being deleted`, 'Choose another with -n.');
  if (reply.status !== 404) return unknown(reply);
  return fail(`${namespace} does not exist`, 'Create it, or choose another with -n.');
}

export async function checkRights({ client, namespace, lock, flags }: Patient): Promise<Finding> {
  const { account } = flags;
  const plural = account ? 'localsubjectaccessreviews' : 'selfsubjectaccessreviews';
  const resource = { group: 'authorization.k8s.io', version: 'v1', plural };
  const target = { resource, namespace: account && namespace };
  const subject = account && {
    user: `system:serviceaccount:${namespace}:${account}`,
    groups: [
      'system:authenticated',
      'system:serviceaccounts',
      `system:serviceaccounts:${namespace}`,
    ],
  };
  const missing: string[] = [];
  for (const verb of LOCK_VERBS) {
    const resourceAttributes = {
      group: LEASES.group,
      resource: LEASES.plural,
      namespace,
      name: lock,
      verb,
    };
    const body = { spec: { ...subject, resourceAttributes } };
    const reply = await client.call<{ status: { allowed: boolean } }>('create', target, { body });
    if (!reply.ok) return unknown(reply);
    if (!reply.body.status.allowed) missing.push(verb);
  }
  const who = account ? `service account ${account}` : 'you';
  const what = `${lock ? `the Lease ${lock}` : 'all Leases'} in ${namespace}`;
  if (missing.length === 0) return ok(`${who} may ${LOCK_VERBS.join(', ')} ${what}`);
  const grantee = account ? `--serviceaccount=${namespace}:${account}` : '--user=USER';
  const binding = `kubectl -n ${namespace} create rolebinding leasehold-${account ?? 'user'} --clusterrole=leasehold-sidecar ${grantee}`;
  const narrow = lock
    ? `Add the account to spec.serviceAccountNames of the DistributedLock ${lock}.`
    : 'If rights to one lock are enough, check those: leasehold doctor NAME.';
  return fail(
    `${who} may not ${missing.join(', ')} ${what}`,
    `${narrow} For all locks: ${binding}`,
  );
}

export async function checkDefinition({ client }: Patient): Promise<Finding> {
  const { group, version, plural } = DISTRIBUTED_LOCKS;
  const reply = await client.getPath(`/apis/${group}/${version}`);
  if (reply.ok) return ok(`${plural}.${group} ${version} is served`);
  if (reply.status !== 404) return unknown(reply);
  return fail(`${plural}.${group} is not installed, so only undeclared locks work`, `${INSTALL}.`);
}

/** The chart names the operator's Lease after its release, always with this ending. */
function isOperatorLease({ metadata }: Lease): boolean {
  return /leasehold.*-operator$/.test(metadata.name);
}

export async function checkOperator({ client, flags }: Patient): Promise<Finding> {
  const namespace = flags.operatorNamespace;
  const selection = { resource: LEASES, namespace, labelSelector: MANAGED_SELECTOR };
  const list = await listAll<Lease>(client, selection);
  if (!list.ok) return unknown(list);
  const leases = list.body.items.filter((lease) =>
    namespace ? lease.metadata.name.endsWith('-operator') : isOperatorLease(lease),
  );
  const statuses = leases.map((lease) => {
    const { name, namespace = '' } = lease.metadata;
    return lockStatus({ namespace, name }, decode(copyOf(lease)), Date.now());
  });
  for (const status of statuses) {
    if (status.state !== 'held') continue;
    const standby = `${status.waiters.length} standing by`;
    return ok(`${status.holders[0]?.identity} leads in ${status.namespace}, ${standby}`);
  }
  const [stopped] = statuses;
  if (!stopped) {
    const fix = `${INSTALL}, or name its namespace with --operator-namespace.`;
    return fail('none was found, so declared locks get no policy and pods no sidecar', fix);
  }
  const renewTime = 'renewTime' in stopped ? stopped.renewTime : undefined;
  const since = renewTime ? ` since ${age(renewTime, Date.now())} ago` : '';
  return fail(
    `no replica leads in ${stopped.namespace}${since}. Locks work, but new policy and status wait`,
    `kubectl -n ${stopped.namespace} logs deployment/${stopped.name}`,
  );
}

interface WebhookConfiguration extends KubeObject {
  readonly webhooks?: readonly { name: string; clientConfig: { caBundle?: string } }[];
}

export async function checkWebhook({ client }: Patient): Promise<Finding> {
  const list = await listAll<WebhookConfiguration>(client, { resource: WEBHOOKS });
  if (!list.ok) return unknown(list);
  const hooks = list.body.items.flatMap(({ webhooks = [] }) => webhooks);
  const ours = hooks.filter(({ name }) => name === 'inject.leasehold.dev');
  if (ours.length === 0) return ok('not installed, so pods must list the sidecar themselves');
  if (ours.every(({ clientConfig }) => clientConfig.caBundle)) return ok('installed, with a CA');
  return fail(
    'it has no caBundle, so pods that ask for the sidecar are refused',
    "The operator or cert-manager sets one: see that one's log.",
  );
}

/** Why the lock's spec is not in force. */
function unreadiness({ metadata, status }: DistributedLock): string | undefined {
  const ready = status?.conditions?.find(({ type }) => type === 'Ready');
  if (!ready || status?.observedGeneration !== metadata.generation) {
    return 'no operator has seen its spec; check --watch-namespace';
  }
  return ready.status === 'True' ? undefined : ready.message;
}

export async function checkLocks({ client, namespace, lock }: Patient): Promise<Finding> {
  const scope = { namespace, name: lock };
  const [declared, leases] = await Promise.all([
    listAll<DistributedLock>(client, { resource: DISTRIBUTED_LOCKS, ...scope }),
    listAll<Lease>(client, { resource: LEASES, labelSelector: MANAGED_SELECTOR, ...scope }),
  ]);
  const troubles = [
    ...(declared.ok ? declared.body.items : []).flatMap((item) => {
      const cause = unreadiness(item);
      return cause ? `${item.metadata.name} is not Ready (${cause})` : [];
    }),
    ...(leases.ok ? leases.body.items : []).flatMap((lease) => {
      const decoded = decode(copyOf(lease));
      return decoded.kind === 'unreadable' ? `${lease.metadata.name}: ${decoded.detail}` : [];
    }),
  ];
  if (troubles.length > 0) {
    return fail(someOf(troubles), `kubectl -n ${namespace} describe dlock,lease NAME`);
  }
  if (!leases.ok) return unknown(leases);
  if (!declared.ok && declared.status !== 404) return unknown(declared);
  const count = declared.ok ? declared.body.items.length : 0;
  return ok(count === 0 ? 'none is declared' : `${count} declared, all Ready`);
}
