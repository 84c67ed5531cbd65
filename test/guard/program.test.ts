// The file that is shipped.
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import {
  ROOT,
  findProgram,
  output,
  run,
  runLeasehold,
  temporaryDirectory,
} from '../support/index.ts';
import { GUARD } from './fixtures.ts';

test.for([
  ['amd64', 62],
  ['arm64', 183],
] as const)(
  'the build for %s is static, and at most 10 MiB',
  { timeout: 600_000 },
  async ([arch, machine]) => {
    const file = join(temporaryDirectory(), 'guard');
    const build = [join(ROOT, 'scripts', 'build-guard.js'), `--arch=${arch}`, `--out=${file}`];
    await output(process.execPath, build, { timeoutMs: 600_000 });
    // See elf(5). A program that loads libraries has a segment of type 2 or 3.
    const elf = readFileSync(file);
    const segmentTypes = Array.from({ length: elf.readUInt16LE(56) }, (_, index) =>
      elf.readUInt32LE(elf.readUInt32LE(32) + index * elf.readUInt16LE(54)),
    );
    expect(elf.readUInt16LE(18)).toBe(machine);
    expect(segmentTypes).toContain(1);
    expect(segmentTypes.filter((type) => type === 2 || type === 3)).toEqual([]);
    expect(elf.length).toBeLessThanOrEqual(10 * 2 ** 20);
  },
);

test('it installs a copy that anyone may run, also over an earlier one', async () => {
  const copy = join(temporaryDirectory(), 'copy');
  await output(GUARD, ['--install', copy]);
  await output(copy, ['--install', copy]);
  expect(statSync(copy).mode & 0o777).toBe(0o755);
  const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  expect(await output(copy, ['--version'])).toBe(`${version}\n`);
});

test("each of run's flags is the guard's too, or is refused as the sidecar's", async () => {
  const flagsIn = (help: string) => help.match(/(?<=^ {2}(-\w, )?)--[a-z-]+/gm)!;
  const own = flagsIn(await output(GUARD, ['--help']));
  for (const flag of flagsIn((await runLeasehold(['run', '--help'])).stdout)) {
    if (!own.includes(flag)) expect((await run(GUARD, [flag])).stderr).toContain('on the sidecar');
  }
});

test('its sources pass gofmt and go vet', async () => {
  const options = { env: { GOOS: 'linux', CGO_ENABLED: '0' }, timeoutMs: 600_000 };
  for (const [directory, files] of [
    ['guard', '.'],
    ['test/e2e/no-shell', 'work.go'],
  ] as const) {
    const cwd = join(ROOT, directory);
    expect(await output(await findProgram('gofmt'), ['-d', files], { cwd })).toBe('');
    await output(await findProgram('go'), ['vet', files], { ...options, cwd });
  }
}, 600_000);
