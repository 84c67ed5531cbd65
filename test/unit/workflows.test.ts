import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { packageOf } from '../../src/toolchain/programs.js';
import { ROOT } from '../support/processes.ts';

const workflow = (name: string) =>
  parse(readFileSync(join(ROOT, '.github/workflows', name), 'utf8'));
const stepsOf = (jobs): any[] => Object.values<any>(jobs).flatMap(({ steps = [] }) => steps);

const release = workflow('release.yaml');

test.each(['ci.yaml', 'release.yaml'])(
  'no expression is pasted into a shell line of %s',
  (name) => {
    const lines = stepsOf(workflow(name).jobs).flatMap(({ run }) => run ?? []);
    expect(lines).not.toEqual([]);
    expect(lines.filter((line) => line.includes('${{'))).toEqual([]);
  },
);

test('a job that may write or sign waits for the checks, and installs no package', () => {
  expect(release.permissions).toEqual({});
  const before = (name: string) =>
    [release.jobs[name].needs ?? []].flat().flatMap((need) => [need, ...before(need)]);
  const writers = Object.keys(release.jobs).filter((name) =>
    Object.values(release.jobs[name].permissions).includes('write'),
  );
  expect(writers).toEqual(['registry', 'npm', 'github']);
  for (const name of writers) {
    expect(before(name)).toEqual(expect.arrayContaining(['checks', 'build']));
    const lines = release.jobs[name].steps.flatMap(({ run }) => run?.trim().split('\n') ?? []);
    expect(lines.filter((line) => !line.includes(' login '))).toEqual([
      `node scripts/release/publish.ts ${name} release`,
    ]);
  }
});

test("a release's guard is compiled by the Go that the tests run on", () => {
  const { with: inputs } = stepsOf(release.jobs).find(({ uses }) => uses?.includes('setup-go'));
  expect(inputs['go-version']).toBe(packageOf('go')!.version);
});
