// Each function makes one archive of a release. It stages the archive's files under `work`.
import { cpSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseDocument } from 'yaml';
import manifest from '../../package.json' with { type: 'json' };
import { findProgram } from '../../src/toolchain/programs.js';
import { type Architecture, ROOT, type Release, licenseFiles, run } from './release.ts';

export interface Build {
  release: Release;
  work: string;
  out: string;
}

export function copyFromCheckout(paths: readonly string[], directory: string): void {
  mkdirSync(directory, { recursive: true });
  for (const path of paths) cpSync(join(ROOT, path), join(directory, path), { recursive: true });
}

/** Packs a copy of `bundle`, so that nothing in the checkout's own `dist` can get in. */
export function packNpm({ release, work, out }: Build, bundle: string): void {
  const directory = join(work, 'npm');
  const sources = manifest.files.filter((path) => !/^!?dist\b/.test(path));
  copyFromCheckout([...sources, 'README.md', ...licenseFiles()], directory);
  cpSync(bundle, join(directory, 'dist'), { recursive: true });
  run(process.execPath, ['scripts/build-client.js', join(directory, 'dist')]);
  const published = {
    ...manifest,
    // These need the checkout.
    scripts: undefined,
    devDependencies: undefined,
    // npm refuses provenance that names another repository than the package does.
    repository: { type: 'git', url: `git+${release.repositoryUrl}.git` },
  };
  writeFileSync(join(directory, 'package.json'), `${JSON.stringify(published, null, 2)}\n`);
  const packed = run('npm', ['pack', '--loglevel=error', `--pack-destination=${out}`], directory);
  renameSync(join(out, packed.trim()), join(out, release.files.npm));
}

/** Gives the directory that has the archive's files. */
export async function packGuard(
  { release, work, out }: Build,
  arch: Architecture,
): Promise<string> {
  const directory = join(work, `guard-${arch}`);
  copyFromCheckout(licenseFiles(), directory);
  const [program, notices] = ['leasehold-guard', 'THIRD-PARTY-NOTICES.txt'];
  const target = [`--arch=${arch}`, `--out=${join(directory, program)}`];
  run(process.execPath, ['scripts/build-guard.js', ...target]);
  writeFileSync(join(directory, notices), run('sh', ['guard/notices.sh', await findProgram('go')]));
  const archive = join(out, release.files.guard[arch]);
  const owner = ['--owner=0', '--group=0', '--numeric-owner'];
  run('tar', ['-czf', archive, ...owner, program, notices, ...licenseFiles()], directory);
  return directory;
}

/** The release of Go that `program` was compiled with, by its own account. */
export async function goVersionOf(program: string): Promise<string> {
  const info = run(await findProgram('go'), ['version', '-m', program]);
  const [, module] = /^\tdep\t(\S+)/m.exec(info) ?? [];
  if (module) throw new Error(`the guard contains ${module}, which its notices and the SBOM omit`);
  const [, version] = /: go(\d\S*)/.exec(info) ?? [];
  if (!version) throw new Error(`${program} doesn't say which Go compiled it`);
  return version;
}

/** The published chart uses the published image by default. */
export async function packChart({ release, work, out }: Build): Promise<void> {
  const directory = join(work, 'chart');
  cpSync(join(ROOT, 'charts', 'leasehold'), directory, { recursive: true });
  copyFromCheckout(licenseFiles(), directory);
  const set = (file: string, path: string[], value: unknown): void => {
    const document = parseDocument(readFileSync(join(directory, file), 'utf8'));
    document.setIn(path, value);
    writeFileSync(join(directory, file), document.toString());
  };
  set('values.yaml', ['image', 'repository'], release.image);
  set('Chart.yaml', ['sources'], [release.repositoryUrl]);
  run(await findProgram('helm'), ['package', directory, '--destination', out]);
  renameSync(join(out, `leasehold-${release.version}.tgz`), join(out, release.files.chart));
}
