import { userInfo } from 'node:os';
import type { KubeClient } from '../kube/client.ts';
import type { Resource } from '../kube/resources.ts';

const SELF_REVIEWS: Resource = {
  group: 'authentication.k8s.io',
  version: 'v1',
  plural: 'selfsubjectreviews',
};

/** The name is only for the history, so it mustn't hold up someone who is freeing a lock. */
const REVIEW_TIMEOUT_MS = 3000;

interface Review {
  readonly status?: { readonly userInfo?: { readonly username?: string } };
}

function localUser(): string {
  try {
    return userInfo().username;
  } catch {
    // A container's user often has no entry in /etc/passwd.
    return `uid ${process.getuid?.()}`;
  }
}

/** Who runs this command: the API server's word for that, or else the local user. */
export async function callerName(client: KubeClient): Promise<string> {
  const request = { body: {}, timeoutMs: REVIEW_TIMEOUT_MS };
  const reply = await client.call<Review | null>('create', { resource: SELF_REVIEWS }, request);
  return (reply.ok && reply.body?.status?.userInfo?.username) || localUser();
}
