// entry.js loads this first, since other modules open descriptors as they load.
import { lstatSync, readdirSync, readlinkSync } from 'node:fs';

interface Descriptor {
  readonly fd: number;
  /** A path, or a name such as `pipe:[4711]`. */
  readonly target: string;
  readonly writable: boolean;
}

/**
 * Lists a process's descriptors. The list is empty if the process is hidden or there is no /proc.
 */
function descriptorsOf(pid: number | 'self'): Descriptor[] {
  const directory = `/proc/${pid}/fd`;
  const unlessGone = <T>(read: () => T[]): T[] => {
    try {
      return read();
    } catch (error) {
      const { code = '' } = error as NodeJS.ErrnoException;
      if (/^E(NOENT|SRCH|ACCES|PERM)$/.test(code)) return [];
      throw error;
    }
  };
  return unlessGone(() => readdirSync(directory)).flatMap((name) =>
    unlessGone(() => {
      const link = `${directory}/${name}`;
      const writable = (lstatSync(link).mode & 0o200) !== 0;
      return [{ fd: Number(name), target: readlinkSync(link), writable }];
    }),
  );
}

const AT_START = descriptorsOf('self');

/**
 * Returns the descriptors above 2 that this process was started with. It works only on Linux.
 *
 * Node marks them close-on-exec as it starts, like its own, so they are told apart by kind. Node's
 * own are event queues, pipes of which it has both ends, and the debugger's sockets, which must be
 * closed by now. A caller can pass both ends of a pipe too, as make does for its job server, but
 * then the caller still has that pipe.
 */
export function inheritedDescriptors(): number[] {
  const parents = new Set(descriptorsOf(process.ppid).map(({ target }) => target));
  const now = new Map(descriptorsOf('self').map(({ fd, target }) => [fd, target]));
  const isNodes = ({ target, writable }: Descriptor): boolean =>
    target.startsWith('anon_inode:') ||
    (target.startsWith('pipe:') &&
      !parents.has(target) &&
      AT_START.some((other) => other.target === target && other.writable !== writable));
  const kept = AT_START.filter((it) => it.fd > 2 && now.get(it.fd) === it.target && !isNodes(it));
  return kept.map(({ fd }) => fd);
}
