import { execFileSync } from 'node:child_process';
import { readFileSync, readdirSync } from 'node:fs';

export interface ProcessInfo {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
  /** Known on Linux alone. */
  readonly session?: number;
  /** The group that has its terminal. */
  readonly foreground: number;
  /** Differs between two processes that had the same pid. */
  readonly birth: string;
  /** It will never run again. Under a pid 1 that reaps nothing, it stays listed for good. */
  readonly zombie: boolean;
}

function readProc(pid: number | string, file: string): string | undefined {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1');
  } catch (error) {
    // It has ended, or is hidden from us. Any other failure must not pass for its end.
    const { code = '' } = error as NodeJS.ErrnoException;
    if (/^E(NOENT|SRCH|ACCES|PERM)$/.test(code)) return undefined;
    throw error;
  }
}

/** Whether it started with `mark` in its environment. Known on Linux alone. */
function hasMark(pid: number, mark: string): boolean {
  return readProc(pid, 'environ')?.split('\0').includes(mark) ?? false;
}

function fromProc(pid: string): ProcessInfo[] {
  const stat = readProc(pid, 'stat');
  if (stat === undefined) return [];
  // See proc_pid_stat(5). The name, in parentheses, may hold anything.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  const [, parent = 0, group = 0, session = 0, , foreground = 0] = fields.map(Number);
  const zombie = /^[ZX]$/.test(fields[0] ?? '') && Number(fields[17]) <= 1;
  const birth = `${pid}@${fields[19]}`;
  return [{ pid: Number(pid), parent, group, session, foreground, birth, zombie }];
}

function fromPs(): ProcessInfo[] {
  const columns = ['pid=', 'ppid=', 'pgid=', 'tpgid=', 'stat=', 'lstart='];
  const args = ['-A', ...columns.flatMap((column) => ['-o', column])];
  const lines = execFileSync('/bin/ps', args, { encoding: 'latin1' }).trim().split('\n');
  return lines.map((line) => {
    const fields = line.trim().split(/\s+/);
    const [pid = 0, parent = 0, group = 0, foreground = 0] = fields.map(Number);
    const birth = `${pid}@${fields.slice(5).join(' ')}`;
    return { pid, parent, group, foreground, birth, zombie: fields[4]?.[0] === 'Z' };
  });
}

export function listProcesses(platform = process.platform): ProcessInfo[] {
  if (platform !== 'linux') return fromPs();
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap(fromProc);
}

/** The sessions in which some process has `mark`. */
export function sessionsWith(mark: string): number[] {
  const marked = listProcesses().filter(({ pid }) => hasMark(pid, mark));
  return [...new Set(marked.flatMap(({ session }) => session ?? []))];
}

/** A negative `pid` is a group. One that has ended, or that we may not signal, is passed over. */
export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code !== 'ESRCH' && code !== 'EPERM') throw error;
  }
}

/**
 * All that a command has started: its process group, its session, and their descendants. The group
 * alone would miss whatever runs under timeout(1) or a shell with job control.
 */
export class ProcessTree {
  readonly leader: number;
  /** A process that was seen to belong still does once it is an orphan. */
  #known = new Set<string>();
  readonly #isMarked: (info: ProcessInfo) => boolean;

  /**
   * A terminal's job shares its session with strangers, and `mark` tells its orphans from them.
   * Give it before the job runs. The shell that made the job has the mark too, and is no part of it.
   */
  constructor(leader: number, mark?: string) {
    if (!(leader > 1)) throw new Error(`${leader} is no command's process group`);
    this.leader = leader;
    const [job] = mark ? fromProc(String(leader)) : [];
    this.#isMarked = ({ pid, session }) =>
      !!mark && !!job && session === job.session && pid !== job.parent && hasMark(pid, mark);
  }

  living(): ProcessInfo[] {
    const all = listProcesses();
    const children = Map.groupBy(all, ({ parent }) => parent);
    const members = new Set(
      all.filter(
        (info) =>
          info.group === this.leader ||
          info.session === this.leader ||
          this.#known.has(info.birth) ||
          this.#isMarked(info),
      ),
    );
    for (const { pid } of members) for (const child of children.get(pid) ?? []) members.add(child);
    this.#known = new Set(members.values().map(({ birth }) => birth));
    return [...members].filter(({ zombie }) => !zombie);
  }

  /** Signals the command's group, as a terminal would. */
  signal(signal: NodeJS.Signals): void {
    this.living();
    sendSignal(-this.leader, signal);
  }

  /** Returns how many were alive. Call it until that is 0: one of them may just have forked. */
  kill(): number {
    // The group stands still at once, but keeps its children until they have been listed.
    sendSignal(-this.leader, 'SIGSTOP');
    try {
      const living = this.living();
      for (const { pid } of living) sendSignal(pid, 'SIGKILL');
      return living.length;
    } finally {
      sendSignal(-this.leader, 'SIGKILL');
    }
  }
}
