// Finds the packages that a bundle contains, and words their notices. It runs on Node 20 too.
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/**
 * @typedef {object} BundledPackage
 * @property {string} name
 * @property {string} version
 * @property {string} license An SPDX expression, as the package declares it.
 */

const PACKAGE_DIRECTORY = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/;
const LEGAL_FILE = /^(licen[cs]e|copying|notice|copyright)/i;
const LICENSE_SECTION = /^#+ *licen[cs]e\s*\n(.*?)(?=^#|$(?!\n))/ims;

/**
 * A file that esbuild read and then dropped whole is not in the bundle.
 *
 * @param {import('esbuild').Metafile} metafile
 * @returns {string[]}
 */
function packageDirectories({ outputs }) {
  const directories = Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => PACKAGE_DIRECTORY.exec(path) ?? []);
  return [...new Set(directories)];
}

/**
 * @param {string} directory
 * @returns {string | undefined} The package's legal files, or else the licence in its README.
 */
function noticeIn(directory) {
  const files = readdirSync(directory).sort();
  const read = (/** @type {string} */ file) => readFileSync(join(directory, file), 'utf8').trim();
  const legal = files.filter((file) => LEGAL_FILE.test(file));
  if (legal.length > 0) return legal.map(read).join('\n\n');
  const readme = files.find((file) => /^readme/i.test(file));
  return readme && LICENSE_SECTION.exec(read(readme))?.[1]?.trim();
}

/**
 * Writes `THIRD-PARTY-NOTICES.txt`, and `bundled-packages.json`, from which a release makes its SBOM.
 *
 * @param {import('esbuild').Metafile} metafile
 * @param {string} root The directory that the metafile's paths start from.
 * @param {string} outdir
 */
export function writeNotices(metafile, root, outdir) {
  /** @type {Map<string, BundledPackage & {notice: string}>} */
  const found = new Map();
  for (const path of packageDirectories(metafile)) {
    const directory = join(root, path);
    const manifest = JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8'));
    const { name, version, license, repository } = manifest;
    if (typeof license !== 'string') throw new Error(`${path} is bundled, but names no licence`);
    const source = repository?.url ?? repository ?? 'its source';
    const notice = noticeIn(directory) ?? `The package has no text of its licence. See ${source}.`;
    found.set(`${name} ${version}`, { name, version, license, notice });
  }
  const packages = [...found].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, entry]) => entry);

  const sections = packages.map(
    ({ name, version, license, notice }) => `${name} ${version} (${license})\n\n${notice}`,
  );
  const text = ['Leasehold contains the following packages.', ...sections];
  writeFileSync(
    join(outdir, 'THIRD-PARTY-NOTICES.txt'),
    `${text.join(`\n\n${'='.repeat(80)}\n`)}\n`,
  );
  const list = JSON.stringify(packages, ['name', 'version', 'license'], 2);
  writeFileSync(join(outdir, 'bundled-packages.json'), `${list}\n`);
}
