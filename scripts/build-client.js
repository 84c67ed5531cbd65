// Usage: node scripts/build-client.js [OUT_DIR]
// Builds `leasehold/client` and its types. Like build.js, it runs on Node 20 too.
import { spawnSync } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const root = fileURLToPath(new URL('..', import.meta.url));
const outdir = resolve(process.argv[2] ?? join(root, 'dist'));

await build({
  absWorkingDir: root,
  entryPoints: { client: 'src/client/index.ts' },
  outdir,
  bundle: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  logLevel: 'warning',
}).catch(() => process.exit(1));

const types = join(outdir, 'types');
await rm(types, { recursive: true, force: true });
const tsc = join(root, 'node_modules', 'typescript', 'bin', 'tsc');
const args = [tsc, '--project', join(root, 'src', 'client'), '--outDir', types];
process.exitCode = spawnSync(process.execPath, args, { stdio: ['ignore', 2, 2] }).status ?? 1;
