import {
  lstatSync,
  readFileSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { findCluster } from '../../../src/kube/discovery.ts';
import { CA_DATA, byKubectl, byLeasehold, config, expectSameCall, prepare } from './compare.ts';
import { listen, secureServer, startProxies } from './servers.ts';

const part = (value: object) => Buffer.from(JSON.stringify(value)).toString('base64url');
const idToken = (id: number, lifeSeconds: number) =>
  `${part({ alg: 'none' })}.${part({ id, exp: Math.floor(Date.now() / 1000) + lifeSeconds })}.x`;

/** An issuer that accepts each refresh token once. Its id-tokens last for `lifeSeconds`. */
async function startIssuer({ secretIn = 'header', lifeSeconds = 3600, host = '127.0.0.1' } = {}) {
  const issued: string[] = [];
  const serve = async (request: IncomingMessage, response: ServerResponse) => {
    const answer = (status: number, body: object) =>
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    if (request.url === '/realm/.well-known/openid-configuration')
      return answer(200, { token_endpoint: `${url}token` });
    const form = new URLSearchParams(await text(request));
    const isClient =
      secretIn === 'header'
        ? request.headers.authorization === `Basic ${btoa('cli:s%2B%2F')}`
        : form.get('client_id') === 'cli' && form.get('client_secret') === 's+/';
    if (form.get('refresh_token') !== `refresh-${issued.length}`)
      return answer(400, { error: 'invalid_grant' });
    if (!isClient) return answer(401, { error: 'invalid_client' });
    issued.push(idToken(issued.length + 1, lifeSeconds));
    return answer(200, {
      access_token: 'unused',
      id_token: issued.at(-1),
      refresh_token: `refresh-${issued.length}`,
    });
  };
  const server = secureServer((request, response) => void serve(request, response));
  const url = `https://${host}:${await listen(server)}/realm/`;
  const kubeconfig = (changes = {}) => {
    const settings = {
      'idp-issuer-url': url,
      'idp-certificate-authority-data': CA_DATA,
      'client-id': 'cli',
      'client-secret': 's+/',
      'id-token': idToken(0, -60),
      'refresh-token': 'refresh-0',
      ...changes,
    };
    return config({ user: { 'auth-provider': { name: 'oidc', config: settings } } });
  };
  return { url, issued, kubeconfig };
}

describe.concurrent('the oidc auth-provider', () => {
  test('an id-token that is still valid is used as it is', async () => {
    const token = idToken(0, 3600);
    const { kubeconfig, issued } = await startIssuer();
    await expectSameCall(
      { config: kubeconfig({ 'id-token': token }) },
      { authorization: `Bearer ${token}` },
    );
    expect(issued).toEqual([]);
  });

  test.each(['header', 'form'])(
    'Leasehold and kubectl take turns at a refresh, with the secret in the %s',
    async (secretIn) => {
      const { kubeconfig, issued } = await startIssuer({ secretIn, lifeSeconds: 1 });
      const prepared = prepare({ config: stringify(kubeconfig()) });
      for (const [turn, client] of [byLeasehold, byKubectl, byLeasehold].entries()) {
        const call = await client(prepared);
        expect(call).toMatchObject({ authorization: `Bearer ${issued.at(-1)}` });
        expect(issued.length).toBeGreaterThan(turn);
      }
    },
  );

  test('a process that stays picks up the refresh token that kubectl saved', async () => {
    const { kubeconfig, issued } = await startIssuer({ lifeSeconds: 1 });
    const prepared = prepare({ config: kubeconfig() });
    const connection = await findCluster(prepared);
    await connection.loadCredentials(false);
    expect(await byKubectl(prepared)).toMatchObject({ server: 'main' });
    const { headers } = await connection.loadCredentials(false);
    expect(headers.authorization).toBe(`Bearer ${issued.at(-1)}`);
  });

  test("saving keeps the file's comments, mode and link", async () => {
    const { kubeconfig, issued } = await startIssuer();
    const start = kubeconfig({ 'id-token': 'stale' });
    const before = `# Mine.\n${stringify(start, { lineWidth: 0 })}`;
    const prepared = prepare({ files: { real: before }, kubeconfig: '~/link' });
    const file = join(prepared.home, 'real');
    symlinkSync(file, prepared.kubeconfig!);
    await byLeasehold(prepared);
    expect(readFileSync(file, 'utf8')).toBe(
      before.replace('stale', issued[0]!).replace('refresh-0', 'refresh-1'),
    );
    expect(statSync(file).mode & 0o777).toBe(0o700);
    expect(lstatSync(prepared.kubeconfig!).isSymbolicLink()).toBe(true);
    expect(readdirSync(prepared.home).toSorted()).toEqual(['link', 'real']);
  });

  test('a first id-token is fetched through the proxy, and JSON stays JSON', async () => {
    const [{ kubeconfig, issued, url }, proxies] = [
      await startIssuer({ host: '0.0.0.0' }),
      await startProxies(),
    ];
    const prepared = prepare({
      config: kubeconfig({ 'id-token': undefined }),
      env: { HTTPS_PROXY: proxies.http },
    });
    await byLeasehold(prepared);
    const saved = JSON.parse(readFileSync(join(prepared.home, '.kube/config'), 'utf8'));
    expect(saved).toEqual(kubeconfig({ 'id-token': issued[0], 'refresh-token': 'refresh-1' }));
    expect([...proxies.asked]).toEqual([`http ${new URL(url).host}`]);
  });

  test('while the file is locked, the tokens are kept in memory', async () => {
    const { kubeconfig, issued } = await startIssuer({ lifeSeconds: 1 });
    const prepared = prepare({ config: kubeconfig() });
    writeFileSync(join(prepared.home, '.kube/config.lock'), '');
    const connection = await findCluster(prepared);
    await connection.loadCredentials(false);
    const { headers } = await connection.loadCredentials(false);
    expect(headers.authorization).toBe(`Bearer ${issued[1]}`);
    expect(readFileSync(join(prepared.home, '.kube/config'), 'utf8')).toContain('refresh-0');
  });

  test.each([
    [{ 'refresh-token': 'spent' }, 'answered 400 with "invalid_grant". Sign in again'],
    [{ 'refresh-token': undefined }, 'refresh-token'],
    [{ 'idp-certificate-authority-data': undefined }, 'certificate'],
  ])('a refresh that fails says why: %o', async (changes, cause) => {
    const { kubeconfig } = await startIssuer();
    expect((await byLeasehold(prepare({ config: kubeconfig(changes) }))).failed).toContain(cause);
  });
});
