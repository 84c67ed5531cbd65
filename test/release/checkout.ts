import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join, relative } from 'node:path';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT, findProgram, output, run, temporaryDirectory } from '../support/index.ts';

export const VERSION = manifest.version;
export const LICENSE_TEXT = 'Terms for a test.\n';
export const REPOSITORY_URL = 'https://git.example.com/Example/Leasehold';

export const FILES = {
  sbom: `leasehold-${VERSION}.cdx.json`,
  chart: `leasehold-chart-${VERSION}.tgz`,
  amd64: `leasehold-guard-${VERSION}-linux-amd64.tar.gz`,
  arm64: `leasehold-guard-${VERSION}-linux-arm64.tar.gz`,
  image: `leasehold-image-${VERSION}.oci.tar`,
  npm: `leasehold-npm-${VERSION}.tgz`,
};

export const read = (...path: string[]) => readFileSync(join(...path), 'utf8');
export const readJson = (...path: string[]) => JSON.parse(read(...path));

export async function unpack(archive: string) {
  const directory = temporaryDirectory();
  await output('tar', ['-xf', archive, '-C', directory]);
  return directory;
}

/** A copy of the working tree with no licence, and the variables that the workflow would have. */
export function newCheckout(registry = '127.0.0.1:1') {
  const root = temporaryDirectory();
  const left = /^(\.git|node_modules|dist|release|test|docs|LICEN[CS]E.*)$/;
  cpSync(ROOT, root, { recursive: true, filter: (path) => !left.test(relative(ROOT, path)) });
  symlinkSync(join(ROOT, 'node_modules'), join(root, 'node_modules'));
  const edit = (file: string, change: (text: string) => string) =>
    writeFileSync(join(root, file), change(read(root, file)));
  const nameLicense = (license?: string) =>
    edit('package.json', () => JSON.stringify({ ...manifest, license }, null, 2));
  nameLicense(undefined);

  // These need GitHub's identity and accounts, so stand-ins only note how they were called.
  const bin = temporaryDirectory();
  const log = join(bin, 'calls');
  writeFileSync(log, '');
  mkdirSync(join(bin, 'programs'));
  for (const name of ['cosign', 'npm', 'gh']) {
    const script = `#!/bin/sh\necho "${name} $*" >>'${log}'\n`;
    writeFileSync(join(bin, 'programs', name), script, { mode: 0o755 });
  }

  const context = {
    GITHUB_REF_NAME: `v${VERSION}`,
    GITHUB_REPOSITORY: 'Example/Leasehold',
    GITHUB_SERVER_URL: 'https://git.example.com',
    IMAGE_REGISTRY: registry,
  };
  const script = (name: string, args: string[], env: NodeJS.ProcessEnv) =>
    run(process.execPath, [`scripts/release/${name}.ts`, ...args], {
      cwd: root,
      env: { ...context, ...env },
      timeoutMs: 600_000,
    });
  return {
    root,
    out: join(root, 'release'),
    edit,
    nameLicense,
    addLicenseFile: (text = LICENSE_TEXT) => writeFileSync(join(root, 'LICENSE'), text),
    build: (env = {}, base = 'scratch') => script('build', [`--base-image=${base}`], env),
    async publish(place: string, env = {}) {
      writeFileSync(log, '');
      const paths = [join(bin, 'programs'), dirname(await findProgram('helm')), process.env.PATH];
      const result = await script('publish', [place, 'release'], {
        PATH: paths.join(delimiter),
        ...env,
      });
      return { ...result, calls: read(log).split('\n').filter(Boolean) };
    },
  };
}
