// Checks the types, documentation and style of the Java client, and of the programs that test it.
import { spawnSync } from 'node:child_process';
import { existsSync, globSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram } from '../src/toolchain/programs.js';

const root = join(import.meta.dirname, '..');

function check(program: string, args: readonly string[], env: NodeJS.ProcessEnv = {}): void {
  const options = { cwd: root, env: { ...process.env, ...env }, stdio: 'inherit' } as const;
  const { status, error } = spawnSync(program, args, options);
  if (error) throw error;
  if (status !== 0) process.exitCode = 1;
}

const sources = globSync(['clients/java/src/**/*.java', 'test/**/*.java'], { cwd: root });
const [javac, checkstyle] = await Promise.all([findProgram('javac'), findProgram('checkstyle')]);

const classes = mkdtempSync(join(tmpdir(), 'leasehold-lint-'));
const lint = ['-Xlint:all', '-Xdoclint:all,-missing', '-Werror'];
check(javac, ['--release', '17', '-encoding', 'UTF-8', ...lint, '-d', classes, ...sources]);
rmSync(classes, { recursive: true });

// conda-forge's checkstyle expects the variables of an activated environment.
const prefix = join(checkstyle, '..', '..');
const activated = existsSync(join(prefix, 'conda-meta'))
  ? { CONDA_PREFIX: prefix, JAVA_HOME: join(prefix, 'lib', 'jvm') }
  : {};
check(checkstyle, ['-c', 'clients/java/checkstyle.xml', ...sources], activated);
