// Usage: npm run release:build -- [--out DIR] [--base-image IMAGE]
// Builds every file of a release, and publishes nothing. See docs/internals/releasing.md.
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { type Build, goVersionOf, packChart, packGuard, packNpm } from './archives.ts';
import { packImage } from './image.ts';
import { CHECKSUMS, ROOT, releaseFromEnvironment, run, runMain } from './release.ts';
import { sbomOf } from './sbom.ts';
import { checkVersions } from './versions.ts';

/** Unlike Docker, buildah assumes no registry. */
function dockerfileBase(): string {
  const dockerfile = fs.readFileSync(join(ROOT, 'Dockerfile'), 'utf8');
  const [, image] = /^ARG RUNTIME_IMAGE=(.+)$/m.exec(dockerfile) ?? [];
  if (!image) throw new Error('the Dockerfile has no default for RUNTIME_IMAGE');
  return image.includes('/') ? image : `docker.io/library/${image}`;
}

async function buildAll(build: Build, baseImage: string): Promise<void> {
  const { release, work, out } = build;
  console.error('Building the npm package and the chart...');
  const bundle = join(work, 'bundle');
  run(process.execPath, ['scripts/build.js', bundle]);
  packNpm(build, bundle);
  await packChart(build);

  console.error('Building the guard...');
  const guards = { amd64: await packGuard(build, 'amd64'), arm64: await packGuard(build, 'arm64') };

  console.error('Building the image...');
  packImage(build, { baseImage, bundle, guards });

  const sbom = sbomOf(release, {
    packages: JSON.parse(fs.readFileSync(join(bundle, 'bundled-packages.json'), 'utf8')),
    goVersion: await goVersionOf(join(guards.amd64, 'leasehold-guard')),
    baseImage,
  });
  fs.writeFileSync(join(out, release.files.sbom), `${JSON.stringify(sbom, null, 2)}\n`);
  fs.writeFileSync(join(out, CHECKSUMS), run('sha256sum', fs.readdirSync(out).sort(), out));
}

await runMain(async () => {
  const { values } = parseArgs({
    options: {
      out: { type: 'string', default: join(ROOT, 'release') },
      'base-image': { type: 'string', default: dockerfileBase() },
    },
  });
  const release = releaseFromEnvironment();
  checkVersions(release);
  const out = resolve(values.out);
  fs.mkdirSync(out, { recursive: true });
  if (fs.readdirSync(out).length > 0) throw new Error(`${out} is not empty`);

  // The image's user must be able to read what is built here.
  process.umask(0o022);
  const work = fs.mkdtempSync(join(tmpdir(), 'release-'));
  try {
    await buildAll({ release, work, out }, values['base-image']);
  } finally {
    fs.rmSync(work, { recursive: true, force: true });
  }
  console.error(`Built ${release.tag} in ${out}`);
});
