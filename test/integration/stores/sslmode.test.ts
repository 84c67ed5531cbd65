import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { connect } from '../../../src/stores/postgres/connection.ts';
import { parseStoreUrl } from '../../../src/stores/url.ts';
import { issueCertificate } from '../../../src/operator/webhook/issue.ts';
import {
  findProgram,
  freshNamespace,
  output,
  run,
  runLeasehold,
  temporaryDirectory,
} from '../../support/index.ts';
import { type PostgresServer, startPostgres } from '../../support/store-servers.ts';

const MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'];

const TRANSPORT = `SELECT CASE WHEN ssl THEN 'tls' ELSE 'plain' END AS transport
  FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;

let secure: PostgresServer;
let plain: PostgresServer;
let psql: string;
let home: string;
const roots = { right: '', wrong: '' };

beforeAll(async () => {
  const issue = (nowMs: number) => issueCertificate(['127.0.0.1'], nowMs, 86_400_000);
  const [tls, stranger] = [await issue(Date.now()), await issue(Date.now() - 1000)];
  home = temporaryDirectory();
  writeFileSync((roots.right = join(home, 'right.crt')), tls.cert);
  writeFileSync((roots.wrong = join(home, 'wrong.crt')), stranger.cert);
  const rules = [
    'host postgres all 127.0.0.1/32 scram-sha-256',
    'hostssl tls_only all 127.0.0.1/32 scram-sha-256',
    'hostnossl plain_only all 127.0.0.1/32 scram-sha-256',
  ];
  [secure, plain, psql] = await Promise.all([
    startPostgres({ tls, rules }),
    startPostgres(),
    findProgram('psql'),
  ]);
  for (const name of ['tls_only', 'plain_only']) await secure.query(`CREATE DATABASE ${name}`);
});

const SERVERS = {
  'takes both': () => secure.url,
  'takes TLS alone': () => secure.url.replace(/postgres$/, 'tls_only'),
  'has TLS, and admits plain text alone': () => secure.url.replace(/postgres$/, 'plain_only'),
  'has no TLS': () => plain.url,
  'has a certificate for another name': () => secure.url.replace('127.0.0.1', 'localhost'),
};

async function open(url: string) {
  const client = await connect(parseStoreUrl('orders', url), new AbortController().signal);
  const { rows } = await client.query(TRANSPORT).finally(() => client.end());
  return rows[0].transport as string;
}

const ours = (url: string) => open(url).catch(() => 'refused');

async function libpq(url: string, env = {}) {
  // No certificate or setting of the developer's may count.
  const unset = Object.keys(process.env).filter((name) => name.startsWith('PG'));
  const clean = { ...Object.fromEntries(unset.map((name) => [name, undefined])), HOME: home };
  const args = ['-XwAt', '-c', TRANSPORT, url];
  const { code, stdout } = await run(psql, args, { env: { ...clean, ...env } });
  return code === 0 ? stdout.trim() : 'refused';
}

test.for(Object.entries(SERVERS))(
  'each mode ends as in psql, if the server %s',
  async ([, url]) => {
    const queries = [
      '',
      '?sslmode=',
      '?sslmode=Require',
      '?sslmode=disable&sslmode=require',
      '?sslmode=require&sslrootcert=',
      ...MODES.flatMap((mode) => [
        `?sslmode=${mode}`,
        `?sslmode=${mode}&sslrootcert=${roots.right}`,
        `?sslmode=${mode}&sslrootcert=${roots.wrong}`,
      ]),
    ];
    const ends = { ours: {} as Record<string, string>, libpq: {} as Record<string, string> };
    for (const query of queries) {
      ends.ours[query] = await ours(url() + query);
      ends.libpq[query] = await libpq(url() + query);
    }
    expect(ends.ours).toEqual(ends.libpq);
    expect(ends.ours['']).not.toBe('refused');
  },
);

test('a URL that names a certificate and no mode never falls back, where psql does', async () => {
  const url = `${secure.url}?sslrootcert=${roots.wrong}`;
  expect([await ours(url), await libpq(url)]).toEqual(['refused', 'plain']);
});

test.for([
  ['takes TLS alone', 'allow'],
  ['takes TLS alone', 'prefer'],
  ['has TLS, and admits plain text alone', 'prefer'],
  ['has no TLS', 'allow'],
  ['has no TLS', 'prefer'],
] as const)(
  'a wrong password is named as the cause if the server %s, under %s',
  async ([server, mode]) => {
    const url = `${SERVERS[server]().replace('hunter2', 'wrong')}?sslmode=${mode}`;
    await expect(open(url)).rejects.toThrow('password authentication failed');
  },
);

test("the system's authorities count only when the host's name is checked too", async () => {
  const { kubeconfig } = await freshNamespace();
  // An older psql takes "system" for the name of a file.
  const knowsSystem = Number(/\d+/.exec(await output(psql, ['--version']))) >= 16;
  const misnamed = SERVERS['has a certificate for another name']();
  for (const [url, root, end] of [
    [`${secure.url}?sslrootcert=system`, roots.right, 'tls'],
    [`${secure.url}?sslrootcert=system&sslmode=verify-full`, roots.right, 'tls'],
    [`${secure.url}?sslrootcert=system`, roots.wrong, 'refused'],
    [`${misnamed}?sslrootcert=system`, roots.right, 'refused'],
    [`${plain.url}?sslrootcert=system`, roots.right, 'refused'],
  ] as const) {
    const env = { SSL_CERT_FILE: root, KUBECONFIG: kubeconfig, LEASEHOLD_STORE: `orders=${url}` };
    const { stdout } = await runLeasehold(['doctor'], { env });
    expect(stdout, url).toMatch(
      end === 'tls' ? /"orders" is PostgreSQL/ : /"orders".*can't be used/,
    );
    if (knowsSystem) expect(await libpq(url, env), url).toBe(end);
  }
  for (const mode of MODES.filter((name) => name !== 'verify-full')) {
    const url = `${secure.url}?sslrootcert=system&sslmode=${mode}`;
    await expect(open(url)).rejects.toThrow('must have sslmode=verify-full');
    if (knowsSystem) expect(await libpq(url, { SSL_CERT_FILE: roots.right })).toBe('refused');
  }
  await expect(open(`${secure.url}?sslmode=verify-ca`)).rejects.toThrow('needs sslrootcert');
});
