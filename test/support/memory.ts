import { readFileSync } from 'node:fs';
import type { Child } from './processes.ts';

/** The environment in which a Node process believes that its cgroup has this memory limit. */
export function memoryLimitEnv(mebibytes: number) {
  const code = `process.constrainedMemory=()=>${mebibytes * 2 ** 20}`;
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(code)}` };
}

/** The most memory that a process has had resident so far. */
export function peakMiB({ pid }: Child) {
  return Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) / 1024;
}
