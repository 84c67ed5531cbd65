import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { loopbackCertificate } from '../support/certificate.ts';
import { output, startProcess, temporaryDirectory } from '../support/index.ts';

/** A real image registry on loopback, and the variables with which Go programs trust it. */
export async function startRegistry() {
  const directory = temporaryDirectory();
  const [certificate, key, config] = ['tls.crt', 'tls.key', 'config.yaml'].map((name) =>
    join(directory, name),
  );
  const pair = await loopbackCertificate();
  writeFileSync(certificate, pair.cert);
  writeFileSync(key, pair.key);
  const settings = {
    version: '0.1',
    log: { level: 'info' },
    storage: { filesystem: { rootdirectory: join(directory, 'data') } },
    http: { addr: '127.0.0.1:0', tls: { certificate, key } },
  };
  writeFileSync(config, JSON.stringify(settings));
  const server = startProcess('docker-registry', ['serve', config]);
  const address = await server.until(
    'listened',
    () => /listening on (127\.0\.0\.1:\d+)/.exec(server.lines.join('\n'))?.[1],
  );
  return { address, env: { SSL_CERT_FILE: certificate } };
}

/** Pushes a stand-in for Node's image, whose one file, `/arch`, names its architecture. */
export async function pushBaseImage({ address, env }, architectures: readonly string[]) {
  const directory = temporaryDirectory();
  const storage = [
    '--storage-driver=vfs',
    `--root=${directory}/root`,
    `--runroot=${directory}/run`,
  ];
  const buildah = (...args: string[]) => output('buildah', [...storage, ...args], { env });
  const context = temporaryDirectory();
  writeFileSync(join(context, 'Dockerfile'), 'FROM scratch\nCOPY arch /\n');
  for (const arch of architectures) {
    writeFileSync(join(context, 'arch'), arch);
    await buildah(
      'build',
      '--isolation=chroot',
      `--platform=linux/${arch}`,
      '--manifest=base',
      context,
    );
  }
  const name = `${address}/base:1`;
  await buildah('manifest', 'push', '--all', 'base', `docker://${name}`);
  await buildah('rmi', '--all', '--force');
  return name;
}
