// Usage: node scripts/build-guard.js [--arch amd64|arm64] [--out FILE]
// Builds the guard for Linux, by default for this machine's architecture as dist/leasehold-guard.
import { execFileSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { findProgram } from '../src/toolchain/programs.js';

const root = fileURLToPath(new URL('..', import.meta.url));

const ARCHITECTURES = ['amd64', 'arm64'];

try {
  const { values } = parseArgs({
    options: {
      arch: { type: 'string', default: process.arch === 'x64' ? 'amd64' : process.arch },
      out: { type: 'string', default: join(root, 'dist', 'leasehold-guard') },
    },
  });
  if (!ARCHITECTURES.includes(values.arch)) {
    throw new Error(`--arch must be ${ARCHITECTURES.join(' or ')}, not ${values.arch}`);
  }
  // The Dockerfile builds with the same settings.
  const flags = ['-trimpath', '-buildvcs=false', '-ldflags=-s -w'];
  const target = { CGO_ENABLED: '0', GOOS: 'linux', GOARCH: values.arch };
  execFileSync(await findProgram('go'), ['build', ...flags, '-o', resolve(values.out), '.'], {
    cwd: join(root, 'guard'),
    env: { ...process.env, ...target, GOFLAGS: '', GOWORK: 'off', GOTOOLCHAIN: 'local' },
    stdio: ['ignore', 2, 2],
  });
} catch (error) {
  console.error(`error: ${/** @type {Error} */ (error).message}`);
  process.exit(1);
}
