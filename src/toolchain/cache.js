import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readlink, rm, symlink } from 'node:fs/promises';
import { basename, dirname } from 'node:path';

/**
 * Makes `entry` a link to a directory that `fill` has completed, so that an interrupted install is
 * never used and concurrent ones need no lock. A rename won't do: conda's files name their prefix.
 *
 * @param {string} entry
 * @param {(directory: string) => Promise<void>} fill
 * @returns {Promise<void>}
 */
export async function fillCacheEntry(entry, fill) {
  await mkdir(dirname(entry), { recursive: true });
  const directory = await mkdtemp(`${entry}.`);
  try {
    await fill(directory);
    // In the other order, a link that a rival makes between the two checks would look dangling.
    const dangling = (await readlink(entry).catch(() => undefined)) && !existsSync(entry);
    if (dangling) await rm(entry, { force: true });
    await symlink(basename(directory), entry);
  } catch (error) {
    await rm(directory, { recursive: true, force: true });
    if (!existsSync(entry)) throw error;
  }
}
