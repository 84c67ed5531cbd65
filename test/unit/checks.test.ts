import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ROOT, onCleanUp, run, temporaryDirectory } from '../support/index.ts';

function checkLayout(file: string, content: string) {
  const source = temporaryDirectory();
  mkdirSync(dirname(join(source, file)), { recursive: true });
  writeFileSync(join(source, file), content);
  return run(process.execPath, [join(ROOT, 'scripts', 'check-layout.ts'), source]);
}

describe.concurrent('the layout check', () => {
  test.each([
    ['sidecar/a.ts', "import type { A } from '../kube/a.ts';", 'sidecar may not import ../kube'],
    ['lock/deep/a.ts', "export * from '../../engine/a.ts';", 'lock may not import ../../engine'],
    ['client/a.ts', "await import('../sidecar/a.ts');", 'client may not import ../sidecar'],
    ['engine/a.ts', "import 'node:timers';", 'engine may not import node:timers'],
    ['engine/record/a.ts', "import '../keys/a.ts';", 'engine may not import ../keys'],
    ['engine/keys/a.ts', "import '../requests/a.ts';", 'engine may not import ../requests'],
    ['engine/store.ts', "import './record/a.ts';", 'engine may not import ./record'],
    ['engine/requests/a.ts', "import '../engine.ts';", 'engine may not import ../engine.ts'],
    ['operator/runtime/a.ts', "import '../reconcile/a.ts';", 'may not import ../reconcile'],
    ['cli/a.ts', "import type { A } from './a.ts';", 'an import circle: cli/a.ts -> cli/a.ts'],
    ['extra/a.ts', '', 'extra is not a part of the layout'],
  ])('refuses %s with %s', async (file, content, message) => {
    expect(await checkLayout(file, content)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(message),
    });
  });

  test('accepts what the table allows', async () => {
    const content = "import '../lock/a.ts'; import './b.ts'; import 'zod'; import 'node:net';";
    expect(await checkLayout('stores/a.ts', content)).toMatchObject({ code: 0, stderr: '' });
  });
});

test('a floating promise fails the linter, in a test too', async () => {
  const directory = mkdtempSync(join(ROOT, 'test', 'lint-probe-'));
  onCleanUp(() => rmSync(directory, { recursive: true }));
  const file = join(directory, 'probe.ts');
  writeFileSync(file, "import { sleep } from '../support/index.ts';\n\nsleep(1);\n");
  const { code, stdout } = await run(join(ROOT, 'node_modules', '.bin', 'oxlint'), [file]);
  expect(stdout).toContain('no-floating-promises');
  expect(code).toBe(1);
});
