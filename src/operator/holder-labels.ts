import { type KubeObject, PODS } from '../kube/resources.ts';
import { metadataAccept } from '../kube/watch.ts';
import type { LockRecord, PodRef } from '../lock/record.ts';
import { CallFailed, Outdated } from './api.ts';
import type { Cache } from './cache.ts';
import type { LeaseView } from './lease-view.ts';
import { type Key, keyOf, splitKey } from './resource.ts';
import type { Context } from './world.ts';

const HOLDER_PREFIX = 'holder.leasehold.dev/';

/** On a pod for as long as it has any holder label, since a selector can't match a prefix. */
export const HOLDER_MARK = 'leasehold.dev/holder';

const POD_NAME = /^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/;

/** By Lease, the holders' pods that turned out not to exist, so that each costs one call. */
const missingPods = new WeakMap<LeaseView, Set<string>>();

/** The locks whose holder label a pod has. */
export function locksOfPod(pod: KubeObject): Key[] {
  const labels = Object.keys(pod.metadata.labels ?? {});
  if (!labels.includes(HOLDER_MARK)) return [];
  return labels
    .filter((label) => label.startsWith(HOLDER_PREFIX))
    .map((label) => keyOf(pod, label.slice(HOLDER_PREFIX.length)));
}

/** A foreign holder voids all others. A sidecar that wasn't told its pod has its name as identity. */
function holdersPods(record: LockRecord | undefined): Map<string, PodRef> {
  const holders = record && !record.foreign ? record.state.holders : [];
  return new Map(
    holders
      .map((holder): [string, PodRef] => [holder.id, holder.pod ?? { name: holder.identity }])
      .filter(([, pod]) => POD_NAME.test(pod.name)),
  );
}

function isPod(ref: PodRef, { metadata }: KubeObject): boolean {
  return ref.name === metadata.name && (ref.uid ?? metadata.uid) === metadata.uid;
}

/** Resolves to false if there is no such pod, or only a later one of that name. */
async function patchPod(
  { api }: Context,
  pods: Cache<KubeObject>,
  key: Key,
  metadata: object,
): Promise<boolean> {
  const request = { body: { metadata }, accept: metadataAccept('PartialObjectMetadata') };
  const reply = await api.write<KubeObject>('patch', { resource: PODS, ...splitKey(key) }, request);
  if (reply.ok) pods.learn(reply.body);
  else if (reply.status === 409 && 'resourceVersion' in metadata) {
    await api.read(pods, key);
    throw new Outdated();
  } else if (reply.status !== 404 && !/\buid\b/i.test(reply.message)) throw new CallFailed(reply);
  return reply.ok;
}

/** Puts the lock's label on the pods that hold it in `view`, after taking it off all others. */
export async function labelHolders(context: Context, lock: Key, view?: LeaseView): Promise<void> {
  const { pods } = context.world;
  if (!pods) return;
  const { namespace, name } = splitKey(lock);
  const label = HOLDER_PREFIX + name;
  const wanted = holdersPods(view?.record);

  for (const pod of pods.related(lock)) {
    if ([...wanted.values()].some((ref) => isPod(ref, pod))) continue;
    // The mark may go only if no other lock has labelled the pod in the meantime.
    const metadata =
      locksOfPod(pod).length === 1
        ? {
            labels: { [label]: null, [HOLDER_MARK]: null },
            resourceVersion: pod.metadata.resourceVersion,
          }
        : { labels: { [label]: null } };
    if (!(await patchPod(context, pods, keyOf(pod), metadata))) pods.forget(pod);
  }

  if (!view) return;
  const missing = new Set([...(missingPods.get(view) ?? [])].filter((id) => wanted.has(id)));
  missingPods.set(view, missing);
  for (const [id, ref] of wanted) {
    if (missing.has(id) || pods.related(lock).some((pod) => isPod(ref, pod))) continue;
    const metadata = { uid: ref.uid, labels: { [label]: 'true', [HOLDER_MARK]: 'true' } };
    if (!(await patchPod(context, pods, `${namespace}/${ref.name}`, metadata))) missing.add(id);
  }
}
