// npm runs this for `npm ci`, `npm pack` and an install from git or a path, on the machine's Node.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

/** @type {import('node:child_process').ExecFileSyncOptions} */
const options = { cwd: root, stdio: ['ignore', 2, 2] };

// Neither `npm pack` nor `npm install --global` installs the build's tools in a fresh clone.
if (!existsSync(join(root, 'node_modules', 'esbuild'))) {
  const here = ['--global=false', '--location=project', `--prefix=${root}`, '--dry-run=false'];
  const quietly = ['--ignore-scripts', '--no-audit', '--no-fund'];
  execFileSync('npm', ['ci', '--include=dev', ...here, ...quietly], options);
}
for (const script of ['build.js', 'build-client.js']) {
  execFileSync(process.execPath, [join(root, 'scripts', script)], options);
}
