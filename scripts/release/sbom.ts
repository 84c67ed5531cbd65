import type { BundledPackage } from '../notices.js';
import type { Release } from './release.ts';

export interface Contents {
  packages: readonly BundledPackage[];
  /** Such as `1.26.3`. */
  goVersion: string;
  baseImage: string;
}

function library(purl: string, { name, version, license }: BundledPackage) {
  const licenses = [{ expression: license }];
  return { type: 'library', 'bom-ref': purl, name, version, purl, licenses };
}

/** A CycloneDX document of what the release bundles. It names the base image, but not its contents. */
export function sbomOf(release: Release, { packages, goVersion, baseImage }: Contents): object {
  const { version, repositoryUrl } = release;
  const application = (ref: string, name: string) => ({
    type: 'application',
    'bom-ref': ref,
    name,
    version,
  });
  const libraries = packages.map((entry) => {
    const name = entry.name.replace('@', '%40');
    return library(`pkg:npm/${name}@${encodeURIComponent(entry.version)}`, entry);
  });
  const go = library(`pkg:golang/stdlib@${goVersion}`, {
    name: 'stdlib',
    version: goVersion,
    license: 'BSD-3-Clause',
  });
  return {
    bomFormat: 'CycloneDX',
    specVersion: '1.6',
    version: 1,
    metadata: {
      component: {
        ...application('release', 'Leasehold'),
        externalReferences: [{ type: 'vcs', url: repositoryUrl }],
      },
    },
    components: [
      { ...application('bundle', 'leasehold'), purl: `pkg:npm/leasehold@${version}` },
      application('guard', 'leasehold-guard'),
      { type: 'container', 'bom-ref': 'base-image', name: baseImage },
      go,
      ...libraries,
    ],
    dependencies: [
      { ref: 'release', dependsOn: ['bundle', 'guard', 'base-image'] },
      { ref: 'bundle', dependsOn: libraries.map(({ purl }) => purl) },
      { ref: 'guard', dependsOn: [go.purl] },
    ],
    compositions: [{ aggregate: 'incomplete', assemblies: ['base-image'] }],
  };
}
