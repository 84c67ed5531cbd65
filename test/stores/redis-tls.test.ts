import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CALL, bind, newKey, newSpace, open } from '../integration/stores/outside-contract.ts';
import { loopbackCertificate } from '../support/certificate.ts';
import {
  eventually,
  findProgram,
  freePort,
  startProcess,
  temporaryDirectory,
} from '../support/index.ts';
import { STORE_PASSWORD, startRedis } from '../support/store-servers.ts';

const tls = await loopbackCertificate();
const LOGIN = `:${encodeURIComponent(STORE_PASSWORD)}`;
const ROOT = `sslrootcert=base64:${encodeURIComponent(btoa(tls.cert))}`;

function pemFile(pem: string | Buffer) {
  const file = join(temporaryDirectory(), 'file.pem');
  writeFileSync(file, pem, { mode: 0o600 });
  return file;
}

/** Writes and watches a key at `url`, whose query ends where the root certificate goes. */
async function expectVerified(url: string) {
  const { keys } = await bind(url + ROOT);
  const key = newKey();
  const copies: unknown[] = [];
  const watch = keys.watch(key, (copy) => copies.push(copy));
  await eventually(() => copies.length > 0);
  const made = await keys.create(key, CALL);
  await eventually(() => expect(copies).toContainEqual(made), { timeoutMs: 14_000 });
  watch.close();
  const untrusted = await (await open(`${url}sslmode=verify-full`)).identify(newSpace(), CALL);
  expect(untrusted).toMatchObject({ kind: 'failed', detail: expect.stringMatching(/self.signed/) });
}

test('Sentinel and the primary that it names are both reached over TLS', async () => {
  const [primary, port] = await Promise.all([startRedis({ tls }), freePort()]);
  const settings = [
    'port 0',
    `tls-port ${port}`,
    'bind 127.0.0.1',
    `tls-cert-file ${pemFile(tls.cert)}`,
    `tls-key-file ${pemFile(tls.key)}`,
    `tls-ca-cert-file ${pemFile(tls.cert)}`,
    'tls-auth-clients no',
    'tls-replication yes',
    `sentinel monitor orders 127.0.0.1 ${primary.port} 1`,
    `sentinel auth-pass orders "${STORE_PASSWORD}"`,
  ];
  const file = join(temporaryDirectory(), 'sentinel.conf');
  writeFileSync(file, settings.join('\n'));
  const sentinel = startProcess(await findProgram('redis-server'), [file, '--sentinel']);
  await sentinel.until('watched', () => sentinel.lines.some((line) => line.includes('+monitor')));
  await expectVerified(`rediss+sentinel://${LOGIN}@127.0.0.1:${port}?master=orders&`);
});

test("a Cluster's redirection is followed over TLS", async () => {
  const start = async () => {
    const bus = String(await freePort());
    const cluster = ['--cluster-enabled', 'yes', '--cluster-port', bus, '--tls-cluster', 'yes'];
    const args = [...cluster, '--tls-ca-cert-file', pemFile(tls.cert)];
    return Object.assign(await startRedis({ tls, args }), { bus });
  };
  const [entry, owner] = await Promise.all([start(), start()]);
  await owner.command('CLUSTER', 'ADDSLOTSRANGE', '0', '16383');
  await entry.command('CLUSTER', 'MEET', '127.0.0.1', String(owner.port), owner.bus);
  for (const node of [entry, owner]) {
    await eventually(async () => (await node.command('CLUSTER', 'INFO')).includes('state:ok'));
  }
  await expectVerified(`rediss://${LOGIN}@127.0.0.1:${entry.port}?`);
  expect(await owner.command('KEYS', 'leasehold:*')).not.toBe('');
});
