import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';

/** Long enough for the largest program on a slow line. */
const DOWNLOAD_TIMEOUT_MS = 30 * 60_000;

/** @type {Record<number, string>} */
const ALGORITHM_BY_HEX_LENGTH = { 64: 'sha256', 128: 'sha512' };

/**
 * @param {string} url
 * @returns {Promise<Response>}
 */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) }).catch(
    (/** @type {Error} */ error) => {
      const cause = error.cause instanceof Error ? error.cause : error;
      throw new Error(`${url}: ${cause.message}`);
    },
  );
  if (response.ok) return response;
  await response.body?.cancel();
  throw new Error(`${url}: HTTP ${response.status}`);
}

/**
 * Reads either a bare digest, or the line for the download in the output of `sha256sum`.
 *
 * @param {import('./catalog.js').Release} release
 * @returns {Promise<{algorithm: string, digest: string}>}
 */
async function publishedChecksum({ url, checksumsUrl }) {
  const text = await (await get(checksumsUrl)).text();
  for (const line of text.trim().split('\n')) {
    const [, digest = '', file] = /^([\da-f]+)(?:\s+\*?(\S+))?$/i.exec(line.trim()) ?? [];
    const algorithm = ALGORITHM_BY_HEX_LENGTH[digest.length];
    if (algorithm && (file === undefined || basename(file) === basename(url))) {
      return { algorithm, digest: digest.toLowerCase() };
    }
  }
  throw new Error(`${checksumsUrl} has no checksum for ${basename(url)}`);
}

/**
 * Downloads a release into `directory`, and unpacks it only once its checksum matches.
 *
 * @param {import('./catalog.js').Release} release
 * @param {string} directory
 * @param {(line: string) => void} report
 * @returns {Promise<void>}
 */
export async function installRelease(release, directory, report) {
  const { algorithm, digest } = await publishedChecksum(release);
  const response = await get(release.url);
  const totalBytes = Number(response.headers.get('content-length'));
  const file = join(directory, basename(release.url));
  const hash = createHash(algorithm);

  await pipeline(
    async function* () {
      let bytes = 0;
      let shownPercent = 0;
      for await (const chunk of response.body ?? []) {
        hash.update(chunk);
        bytes += chunk.length;
        const percent = totalBytes > 0 ? Math.floor((5 * bytes) / totalBytes) * 20 : 0;
        if (percent > shownPercent) report(`  ${basename(file)}: ${percent}%`);
        shownPercent = percent;
        yield chunk;
      }
    },
    createWriteStream(file, { mode: 0o755 }),
  );
  if (hash.digest('hex') !== digest) {
    throw new Error(`${release.url} does not match its published checksum`);
  }
  if (release.binDir === undefined) return;
  await promisify(execFile)('tar', ['-xf', file, '--no-same-owner', '-C', directory]);
  await rm(file);
}
