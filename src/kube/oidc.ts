import { once } from 'node:events';
import { readFile, stat } from 'node:fs/promises';
import http from 'node:http';
import https from 'node:https';
import { basicAuthorization } from './address.ts';
import { agentsFor } from './agent.ts';
import { type Connection, messageOf } from './credentials.ts';
import { type Entry, findEntry, readKubeconfig } from './kubeconfig-file.ts';
import { type ProviderConfig, type User, isMapping } from './kubeconfig-shape.ts';
import { type Tokens, saveTokens } from './oidc-save.ts';
import { proxyFromEnv } from './proxy.ts';

// client-node's own refresh sends no client secret, uses no proxy and saves nothing.

/** A token counts as expired this early, since the API server's clock may be ahead. */
const EXPIRY_MARGIN_MS = 10_000;

const ISSUER_TIMEOUT_MS = 30_000;
const MAX_ANSWER_LENGTH = 1024 * 1024;

interface Answer {
  readonly status: number | undefined;
  readonly body: Readonly<Record<string, unknown>>;
}

type Ask = (
  address: string,
  form?: Record<string, string>,
  authorization?: string,
) => Promise<Answer>;

/** A provider may answer in JSON or as a form. */
function fieldsIn(text: string): Answer['body'] {
  try {
    const body: unknown = JSON.parse(text);
    return isMapping(body) ? body : {};
  } catch {
    return Object.fromEntries(new URLSearchParams(text));
  }
}

/** Makes a function that GETs from the issuer, or POSTs a form to it. */
function asker(ca: string | undefined, env: NodeJS.ProcessEnv): Ask {
  return async (address, form, authorization) => {
    const server = new URL(address);
    const route = { server, proxy: proxyFromEnv(server, env) };
    const request = (server.protocol === 'https:' ? https : http).request(server, {
      agent: agentsFor(route, { headers: {}, ca })({}),
      method: form ? 'POST' : 'GET',
      headers: {
        accept: 'application/json',
        ...(form && { 'content-type': 'application/x-www-form-urlencoded' }),
        ...(authorization && { authorization }),
      },
      signal: AbortSignal.timeout(ISSUER_TIMEOUT_MS),
    });
    // An error after the answer has begun also ends the reading of that answer, below.
    request.on('error', () => {}).end(form && new URLSearchParams(form).toString());
    const [response] = (await once(request, 'response')) as [http.IncomingMessage];
    let text = '';
    for await (const chunk of response.setEncoding('utf8')) {
      text += chunk as string;
      if (text.length > MAX_ANSWER_LENGTH) throw new Error('its answer is longer than 1 MiB');
    }
    return { status: response.statusCode, body: fieldsIn(text) };
  };
}

async function authorityOf(config: ProviderConfig): Promise<string | undefined> {
  const { 'idp-certificate-authority-data': data, 'idp-certificate-authority': file } = config;
  if (data) return Buffer.from(data, 'base64').toString();
  return file ? readFile(file, 'utf8') : undefined;
}

async function refresh(config: ProviderConfig, env: NodeJS.ProcessEnv): Promise<Tokens> {
  const { 'idp-issuer-url': issuer, 'client-id': id, 'refresh-token': token } = config;
  const secret = config['client-secret'] ?? '';
  if (!issuer || !id || !token) {
    throw new Error('that needs an idp-issuer-url, a client-id and a refresh-token');
  }
  const ask = asker(await authorityOf(config), env);
  const discovery = await ask(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`);
  const endpoint = discovery.body.token_endpoint;
  if (typeof endpoint !== 'string') {
    throw new Error(`${issuer} answered ${discovery.status}, and named no token_endpoint`);
  }

  // Some providers want the client's secret in a header and some in the form, so both are tried.
  const form = { grant_type: 'refresh_token', refresh_token: token };
  const header = basicAuthorization(encodeURIComponent(id), encodeURIComponent(secret));
  let { status, body } = await ask(endpoint, form, header);
  if (status !== 200 || body.error) {
    ({ status, body } = await ask(endpoint, {
      ...form,
      client_id: id,
      ...(secret && { client_secret: secret }),
    }));
  }
  const { id_token: idToken, refresh_token: next, error } = body;
  if (status !== 200 || typeof idToken !== 'string') {
    const why = typeof error === 'string' ? JSON.stringify(error.slice(0, 100)) : 'no id_token';
    throw new Error(`${issuer} answered ${status} with ${why}. Sign in again`);
  }
  return { 'id-token': idToken, 'refresh-token': typeof next === 'string' && next ? next : token };
}

/** Only the expiry is read here. The API server checks the rest of the token. */
function isFresh(config: ProviderConfig): boolean {
  const claims = Buffer.from(config['id-token']?.split('.')[1] ?? '', 'base64url').toString();
  return Number(fieldsIn(claims).exp) * 1000 > Date.now() + EXPIRY_MARGIN_MS;
}

/** The user's settings as the file has them now. A pipe can't be read a second time. */
async function reread({ name, path }: Entry<User>): Promise<ProviderConfig | undefined> {
  if (!(await stat(path)).isFile()) return undefined;
  return findEntry([readKubeconfig(path)], 'user', name)?.value['auth-provider']?.config;
}

/** Credentials from the `oidc` auth-provider. It shares its tokens with kubectl through the file. */
export function oidcCredentials(
  user: Entry<User>,
  env: NodeJS.ProcessEnv,
): Connection['loadCredentials'] {
  let inFile = user.value['auth-provider']?.config ?? {};
  let config = inFile;
  return async (refused) => {
    if (refused || !isFresh(config)) {
      // Another program may have refreshed meanwhile, and so spent the refresh token that is at hand.
      const now = await reread(user).catch(() => undefined);
      if (now && JSON.stringify(now) !== JSON.stringify(inFile)) config = inFile = now;
    }
    if (!isFresh(config)) {
      const tokens = await refresh(config, env).catch((error: unknown) => {
        throw new Error(`cannot refresh the OIDC id-token: ${messageOf(error)}`);
      });
      config = { ...config, ...tokens };
      try {
        await saveTokens(user.path, inFile['refresh-token'], tokens);
        inFile = config;
      } catch (error) {
        process.emitWarning(`cannot save the new OIDC tokens in ${user.path}: ${messageOf(error)}`);
      }
    }
    return { headers: { authorization: `Bearer ${config['id-token']}` } };
  };
}
