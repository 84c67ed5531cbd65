import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Build, copyFromCheckout } from './archives.ts';
import { ARCHITECTURES, type Architecture, licenseFiles, run } from './release.ts';

export interface ImageParts {
  baseImage: string;
  /** Directories. */
  bundle: string;
  guards: Record<Architecture, string>;
}

/** Makes what the Dockerfile's stage `build` would. */
function stageBundle(bundle: string, stage: string): void {
  const app = join(stage, 'out', 'app');
  copyFromCheckout(licenseFiles(), app);
  cpSync(bundle, app, { recursive: true });
  writeFileSync(join(app, 'package.json'), '{"type":"module"}\n');
  mkdirSync(join(stage, 'out', 'bin'));
  symlinkSync('/app/leasehold.js', join(stage, 'out', 'bin', 'leasehold'));
}

/**
 * Builds the Dockerfile's last stage for each architecture, into one OCI archive. Directories take
 * the place of its other stages, so the image has the very files that the other archives have and
 * that the SBOM describes. Nothing runs inside the image, so no emulator is needed.
 */
export function packImage({ release, work, out }: Build, parts: ImageParts): void {
  const storage = ['--storage-driver=vfs', `--root=${work}/images`, `--runroot=${work}/run`];
  const buildah = (...args: string[]): string => run('buildah', [...storage, ...args]);
  const [bundleStage, context] = [join(work, 'stage-build'), join(work, 'context')];
  stageBundle(parts.bundle, bundleStage);
  copyFromCheckout(['Dockerfile'], context);
  const list = 'localhost/leasehold';
  try {
    for (const arch of ARCHITECTURES) {
      const guardStage = join(work, `stage-guard-${arch}`);
      cpSync(parts.guards[arch], join(guardStage, 'out'), { recursive: true });
      buildah(
        'build',
        '--isolation=chroot',
        `--platform=linux/${arch}`,
        // Only the stages that are replaced use it, but older releases of buildah don't set it.
        '--build-arg=BUILDPLATFORM=linux/amd64',
        `--build-arg=RUNTIME_IMAGE=${parts.baseImage}`,
        `--build-context=build=${bundleStage}`,
        `--build-context=guard=${guardStage}`,
        `--label=org.opencontainers.image.version=${release.version}`,
        `--label=org.opencontainers.image.source=${release.repositoryUrl}`,
        `--manifest=${list}`,
        context,
      );
    }
    const archive = `oci-archive:${join(out, release.files.image)}`;
    buildah('manifest', 'push', '--all', '--quiet', '--format=oci', list, archive);
  } finally {
    // Without root, a base image's files belong to other user ids, and only buildah can remove them.
    buildah('rmi', '--all', '--force');
  }
}
