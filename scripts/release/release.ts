// What a release is called and where it goes. Publishing runs with no packages installed, so this
// file imports only from Node.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';

export const ROOT = join(import.meta.dirname, '..', '..');

export const ARCHITECTURES = ['amd64', 'arm64'] as const;
export type Architecture = (typeof ARCHITECTURES)[number];

export const CHECKSUMS = 'SHA256SUMS';

/** Semantic versions, less the `+BUILD` part, which an image's tag can't hold. */
const TAG = /^v((?:0|[1-9]\d*)(?:\.(?:0|[1-9]\d*)){2}(-[\dA-Za-z-]+(?:\.[\dA-Za-z-]+)*)?)$/;

export interface Release {
  tag: string;
  version: string;
  isPrerelease: boolean;
  /** `OWNER/NAME` */
  repository: string;
  repositoryUrl: string;
  /** The image's address, without a tag. */
  image: string;
  /** Helm adds the chart's name to this address. */
  charts: string;
  files: {
    image: string;
    chart: string;
    npm: string;
    sbom: string;
    guard: Record<Architecture, string>;
  };
}

function variable(name: string, form: RegExp, example: string): RegExpExecArray {
  const value = process.env[name] ?? '';
  const match = form.exec(value);
  if (!match) throw new Error(`${name} must be like ${example}, not ${JSON.stringify(value)}`);
  return match;
}

/** Reads the variables that the workflow runs with. */
export function releaseFromEnvironment(): Release {
  const [tag, version = '', prerelease] = variable('GITHUB_REF_NAME', TAG, 'v1.2.3 or v1.2.3-rc.1');
  const [repository] = variable('GITHUB_REPOSITORY', /^\w[\w-]*\/[\w.-]+$/, 'OWNER/NAME');
  const [server] = variable('GITHUB_SERVER_URL', /^https:\/\/[\w.-]+$/, 'https://HOST');
  const [registry] = variable('IMAGE_REGISTRY', /^\w[\w.-]*(:\d+)?$/, 'HOST or HOST:PORT');
  // GitHub's names may have capitals, and a registry's may not.
  const image = `${registry}/${repository}`.toLowerCase();
  const guard = (arch: Architecture): string => `leasehold-guard-${version}-linux-${arch}.tar.gz`;
  return {
    tag,
    version,
    isPrerelease: prerelease !== undefined,
    repository,
    repositoryUrl: `${server}/${repository}`,
    image,
    charts: `${image}/charts`,
    files: {
      image: `leasehold-image-${version}.oci.tar`,
      chart: `leasehold-chart-${version}.tgz`,
      npm: `leasehold-npm-${version}.tgz`,
      sbom: `leasehold-${version}.cdx.json`,
      guard: { amd64: guard('amd64'), arm64: guard('arm64') },
    },
  };
}

/** The files that hold the project's own licence, which go into every archive. */
export function licenseFiles(): string[] {
  return readdirSync(ROOT, { withFileTypes: true })
    .filter((entry) => entry.isFile() && /^LICEN[CS]E([.-].*)?$/.test(entry.name))
    .map(({ name }) => name);
}

/** Runs a program that must succeed, with no shell, and gives its standard output. */
export function run(program: string, args: readonly string[], cwd = ROOT): string {
  return execFileSync(program, args, { cwd, encoding: 'utf8', stdio: ['ignore', 'pipe', 2] });
}

export async function runMain(main: () => Promise<void>): Promise<void> {
  try {
    await main();
  } catch (error) {
    console.error(`error: ${(error as Error).message}`);
    process.exitCode = 1;
  }
}
