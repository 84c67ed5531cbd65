// Usage: node scripts/release/publish.ts registry|npm|github DIR
// Signs what build.ts left in DIR, and publishes it to one place. It runs with the rights to do so,
// and therefore uses no package.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import {
  CHECKSUMS,
  ROOT,
  type Release,
  licenseFiles,
  releaseFromEnvironment,
  run,
  runMain,
} from './release.ts';

type Publish = (release: Release, directory: string) => void;

/** Looks at what was built too, since a licence that was added afterwards is not in it. */
function requireLicense({ files }: Release, directory: string): void {
  const refuse = (reason: string): Error =>
    new Error(`nothing is published without a licence: ${reason}`);
  const texts = licenseFiles().filter((file) => statSync(join(ROOT, file)).size > 0);
  if (texts.length === 0) throw refuse('the repository has no LICENSE file, or an empty one');
  const packed = run('tar', ['-tzf', files.npm], directory).split('\n');
  const missing = texts.find((file) => !packed.includes(`package/${file}`));
  if (missing) throw refuse(`${files.npm} was built without ${missing}`);
  const { license } = JSON.parse(
    run('tar', ['-xzOf', files.npm, 'package/package.json'], directory),
  );
  if (!license || license === 'UNLICENSED') throw refuse('package.json names none in "license"');
}

/** Gives the chart's digest, which Helm 3 prints on standard error. */
function pushChart({ files, charts }: Release, directory: string): string {
  const args = ['push', files.chart, `oci://${charts}`];
  const { error, status, stdout, stderr } = spawnSync('helm', args, {
    cwd: directory,
    encoding: 'utf8',
  });
  if (error) throw error;
  const [, digest] = /^Digest: (sha256:[\da-f]{64})$/m.exec(`${stdout}\n${stderr}`) ?? [];
  if (status !== 0 || !digest) throw new Error(`helm push gave no digest: ${stdout}${stderr}`);
  return digest;
}

/** Signs digests, because a tag could be moved between the push and the signature. */
const toRegistry: Publish = (release, directory) => {
  const archive = `oci-archive:${release.files.image}`;
  const index = run('skopeo', ['inspect', '--raw', archive], directory);
  const image = `${release.image}@sha256:${createHash('sha256').update(index).digest('hex')}`;
  const tagged = `docker://${release.image}:${release.version}`;
  run('skopeo', ['copy', '--all', '--preserve-digests', archive, tagged], directory);
  run('cosign', ['sign', '--yes', '--recursive', image], directory);
  const sbom = ['--type=cyclonedx', `--predicate=${release.files.sbom}`];
  run('cosign', ['attest', '--yes', ...sbom, image], directory);

  const chart = `${release.charts}/leasehold@${pushChart(release, directory)}`;
  run('cosign', ['sign', '--yes', chart], directory);
  console.error(`Published ${image} and ${chart}`);
};

const toNpm: Publish = ({ files, isPrerelease }, directory) => {
  const flags = ['--provenance', '--access=public', `--tag=${isPrerelease ? 'next' : 'latest'}`];
  run('npm', ['publish', `./${files.npm}`, ...flags], directory);
};

const toGitHub: Publish = ({ tag, repository, isPrerelease, files }, directory) => {
  const signature = `${CHECKSUMS}.sigstore.json`;
  run('cosign', ['sign-blob', '--yes', `--bundle=${signature}`, CHECKSUMS], directory);
  const { guard, ...others } = files;
  const assets = [...Object.values(others), ...Object.values(guard), CHECKSUMS, signature];
  const flags = [`--repo=${repository}`, '--verify-tag', '--generate-notes'];
  if (isPrerelease) flags.push('--prerelease');
  run('gh', ['release', 'create', tag, ...flags, ...assets], directory);
};

const PLACES = new Map([
  ['registry', toRegistry],
  ['npm', toNpm],
  ['github', toGitHub],
]);

await runMain(async () => {
  const [place = '', path, ...extra] = process.argv.slice(2);
  const publish = PLACES.get(place);
  if (!publish || !path || extra.length > 0) {
    throw new Error(`give one of ${[...PLACES.keys()].join(', ')}, and the release's directory`);
  }
  const [release, directory] = [releaseFromEnvironment(), resolve(path)];
  requireLicense(release, directory);
  const checked = spawnSync('sha256sum', ['--check', '--strict', '--quiet', CHECKSUMS], {
    cwd: directory,
    stdio: ['ignore', 2, 2],
  });
  if (checked.status !== 0) throw new Error(`the files in ${directory} don't match ${CHECKSUMS}`);
  publish(release, directory);
});
