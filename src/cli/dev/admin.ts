import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';

/** How to reach an API server, and as whom. */
export interface Access {
  readonly server: string;
  /** The server's CA certificate, as PEM. */
  readonly ca: string;
  readonly token: string;
}

export interface Reply {
  readonly status: number;
  /** Parsed, if it is JSON. */
  readonly body: unknown;
}

const TIMEOUT_MS = 30_000;

const agent = new Agent({ keepAlive: true, timeout: 4000 });

/**
 * Makes one API call, for setting a cluster up. A string body is sent as it is, any other as JSON.
 */
export function callApi(
  access: Access,
  method: string,
  path: string,
  body?: unknown,
  contentType = 'application/json',
): Promise<Reply> {
  const payload = body === undefined || typeof body === 'string' ? body : JSON.stringify(body);
  const headers = {
    authorization: `Bearer ${access.token}`,
    'content-type': contentType,
    // Node gives the body of a DELETE no length, and the server would take it for the next request.
    'content-length': Buffer.byteLength(payload ?? ''),
  };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  return new Promise((resolve, reject) => {
    request(access.server + path, { method, headers, agent, ca: access.ca, signal }, (response) => {
      const isJson = response.headers['content-type']?.includes('json') === true;
      text(response)
        .then((raw) => ({ status: response.statusCode ?? 0, body: isJson ? JSON.parse(raw) : raw }))
        .then(resolve, reject);
    })
      .on('error', reject)
      .end(payload);
  });
}

/** Creates or updates the object at `path`, given as YAML text or as a value. */
export async function applyObject(access: Access, path: string, object: unknown): Promise<unknown> {
  const url = `${path}?fieldManager=leasehold-dev&force=true`;
  const reply = await callApi(access, 'PATCH', url, object, 'application/apply-patch+yaml');
  if (reply.status >= 300) throw new Error(`can't apply ${path}: ${JSON.stringify(reply.body)}`);
  return reply.body;
}

export function kubeconfigFor({ server, ca, token }: Access, namespace = 'default'): string {
  const name = 'leasehold-dev';
  const cluster = { server, 'certificate-authority-data': Buffer.from(ca).toString('base64') };
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name, namespace } }],
    'current-context': name,
  };
  return JSON.stringify(config, undefined, 2);
}
