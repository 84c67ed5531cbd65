import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ROOT, run, temporaryDirectory } from '../support/index.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, missing } from './differences.ts';

/** Makes the directory of an app that has `build` installed. */
function appWith(build: Build) {
  const app = temporaryDirectory();
  mkdirSync(join(app, 'node_modules'));
  symlinkSync(build.directory, join(app, 'node_modules', 'leasehold'));
  return app;
}

const typesOf = (build: Build) => build.path(build.read('package.json').exports['./client'].types);

/** Lists the package's entry points and programs, and the client's exports and methods. */
async function namesIn(build: Build) {
  const { exports, bin } = build.read('package.json');
  const members = Object.entries<any>(await build.client()).flatMap(([name, value]) => [
    `${typeof value} ${name}`,
    ...Object.getOwnPropertyNames(value.prototype ?? {}).map((method) => `${name}.${method}`),
  ]);
  return [...Object.keys(exports), ...Object.keys(bin), ...members];
}

/** Lists the types that a declaration file exports, with `<any>` after those that are generic. */
function typesIn(file: string): string[] {
  const text = readFileSync(file, 'utf8');
  const found = (pattern: RegExp) => [...text.matchAll(pattern)];
  return [
    ...found(/^export (?:interface|type) (\w+)(<)?/gm).map(
      ([, name, generic]) => name + (generic ? '<any>' : ''),
    ),
    ...found(/^export type \{(.*?)\}/gms).flatMap(([, names]) => names!.match(/\w+/g) ?? []),
    ...found(/^export type \* from '(.*)\.[jt]s'/gm).flatMap(([, it]) =>
      typesIn(join(dirname(file), `${it}.d.ts`)),
    ),
  ];
}

describe.each(releases)('the Node client of $name', (release) => {
  test("today's package has its entry points, exports and methods", async () => {
    expectNoBreaks(missing(await namesIn(release), await namesIn(today)));
  });

  test("today's types have its names and members, and take its options", async () => {
    const types = typesIn(typesOf(release));
    expect(types).toContain('Hold');
    // TypeScript takes two packages of one name and version for the same, so these go by path.
    const moduleOf = (build: Build) => JSON.stringify(typesOf(build).replace(/\.d\.ts$/, '.js'));
    const lines = [
      `import type * as Before from ${moduleOf(release)};`,
      `import type * as Now from ${moduleOf(today)};`,
      'type Fits<Given extends Wanted, Wanted> = [Given, Wanted];',
      ...types.flatMap((type, index) => [
        `type Members${index} = Fits<keyof Before.${type}, keyof Now.${type}>;`,
        type.endsWith('Options') ? `type Options${index} = Fits<Before.${type}, Now.${type}>;` : '',
      ]),
    ];
    const app = temporaryDirectory();
    writeFileSync(join(app, 'app.mts'), lines.join('\n'));
    const flags = [
      '--noEmit',
      '--strict',
      '--skipLibCheck',
      '--module',
      'nodenext',
      '--types',
      'node',
    ];
    const typeRoots = ['--typeRoots', join(ROOT, 'node_modules/@types')];
    const tsc = join(ROOT, 'node_modules/typescript/bin/tsc');
    const result = await run(process.execPath, [tsc, ...flags, ...typeRoots, 'app.mts'], {
      cwd: app,
    });
    expect(result).toEqual({ code: 0, stdout: '', stderr: '' });
  });

  test.each([
    { client: release, sidecar: today },
    { client: today, sidecar: today },
    { client: today, sidecar: release },
  ])(
    'its own tour runs with the client of $client.name and the sidecar of $sidecar.name',
    async ({ client, sidecar }) => {
      const app = appWith(client);
      cpSync(release.path('test/fixtures/client-tour.mjs'), join(app, 'tour.mjs'));
      const env = { LEASEHOLD_URL: (await sidecar.startSidecar()).api.url };
      expect(await run(process.execPath, ['tour.mjs'], { cwd: app, env })).toMatchObject({
        code: 0,
        stderr: '',
      });
    },
  );
});
