import {
  existsSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  rmdirSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { onPath } from '../../../src/toolchain/programs.js';
import { eventually, findProgram, onCleanUp, temporaryDirectory } from '../../support/index.ts';
import { step } from '../step.ts';
import { buildImages } from './images.ts';

const SYSTEM_PROGRAMS = 'buildah busybox containerd ctr curl ip iptables runc unshare'.split(' ');
const TOOLCHAIN = ['etcd', 'kube-apiserver', 'kubelet', 'kubectl', 'helm'];

function checkMachine() {
  const missing = SYSTEM_PROGRAMS.filter((name) => onPath(name).length === 0);
  const problem =
    (process.getuid?.() !== 0 && 'root') ||
    (!existsSync('/sys/fs/cgroup/memory/tasks') && 'Linux with cgroup v1') ||
    (missing.length > 0 && `${missing.join(', ')} (.ci/run installs them on Debian)`);
  if (problem) throw new Error(`start Docker, for kind. Without it, the tests need ${problem}.`);
}

function removeCgroup(group: string) {
  for (const entry of readdirSync(group, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(group, entry.name));
  }
  rmdirSync(group);
}

/** A group below this process's own in each hierarchy, so that whatever containerd adds can go. */
function makeCgroups() {
  return readFileSync('/proc/self/cgroup', 'utf8')
    .trim()
    .split('\n')
    .flatMap((line) => {
      const [, controllers, path] = /^\d+:(?:name=)?([^:]*):(.*)$/.exec(line)!;
      const parent = join('/sys/fs/cgroup', controllers || 'unified', path!);
      if (!existsSync(parent)) return [];
      const group = join(parent, `leasehold-e2e-${process.pid}`);
      mkdirSync(group);
      onCleanUp(() => eventually(() => removeCgroup(group)));
      for (const file of controllers === 'cpuset' ? ['cpuset.cpus', 'cpuset.mems'] : []) {
        writeFileSync(join(group, file), readFileSync(join(parent, file)));
      }
      return [group];
    });
}

export async function runOnLocalNode(vitest: string[]) {
  checkMachine();
  // The node has no way out, so whatever it needs is fetched first.
  for (const name of TOOLCHAIN) await findProgram(name);
  const images = await buildImages();
  const script = (name: string) => join(import.meta.dirname, name);
  await step([script('isolate.sh'), process.execPath, script('node.ts'), images, ...vitest], {
    E2E_CGROUPS: makeCgroups().join('\n'),
    TMPDIR: temporaryDirectory(),
  });
}
