import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { findProgram, run, temporaryDirectory } from '../support/index.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, fieldsOf, missing } from './differences.ts';
import { samplesOf, schemaBreaks, withoutReferences } from './schemas.ts';

const CHART = 'charts/leasehold';
const helm = await findProgram('helm');

const schemaOf = (build: Build) => withoutReferences(build.read(`${CHART}/values.schema.json`));

/** Lists each value that has no named values inside it, with its path such as `image.tag`. */
function leavesOf(schema: any, path: string[] = []): { path: string; schema: any }[] {
  if (!schema.properties) return [{ path: path.join('.'), schema }];
  return Object.entries(schema.properties).flatMap(([name, it]) => leavesOf(it, [...path, name]));
}

type Values = Record<string, unknown>;

/** Gives the text of each rendered object by its kind and name, or else Helm's error. */
async function render(chart: string, values: Values) {
  const flags = Object.entries(values).map(
    ([path, it]) => `--set-json=${path}=${JSON.stringify(it)}`,
  );
  const { code, stdout, stderr } = await run(helm, [
    'template',
    'locks',
    chart,
    '--namespace=system',
    ...flags,
  ]);
  const objects = new Map<string, string>();
  for (const text of stdout.split(/^---$/m)) {
    const [kind, name] = [/^kind: (.*)/m, /^metadata:[^]*?\bname: ['"]?([^\s'",}]+)/m].map(
      (it) => it.exec(text)?.[1],
    );
    if (kind) objects.set(`${kind} ${name}`, (objects.get(`${kind} ${name}`) ?? '') + text);
  }
  return { objects, error: code === 0 ? undefined : stderr.trim() };
}

/** Turns on every switch, so that the values of the optional parts have an effect. */
function allSwitchesOf(release: Build): Values {
  const switches = leavesOf(schemaOf(release)).filter(({ schema }) => schema.type === 'boolean');
  return Object.fromEntries(switches.map(({ path }) => [path, true]));
}

/** Sets each released value by itself, and lists the objects that it adds, changes or removes. */
async function effectsOfValues(build: Build, release: Build) {
  const base = allSwitchesOf(release);
  const plain = await render(build.path(CHART), base);
  expect(plain.error).toBeUndefined();
  const facts = [...plain.objects.keys()].map((name) => `the chart has ${name}`);
  for (const { path, schema } of leavesOf(schemaOf(release))) {
    for (const value of samplesOf(schema).filter((it) => it !== base[path])) {
      const setting = `${path}=${JSON.stringify(value)}`;
      const { objects, error } = await render(build.path(CHART), { ...base, [path]: value });
      if (error) continue;
      facts.push(`${setting} is accepted`);
      for (const name of new Set([...objects.keys(), ...plain.objects.keys()])) {
        if (objects.get(name) !== plain.objects.get(name)) facts.push(`${setting} affects ${name}`);
      }
    }
  }
  return facts;
}

describe.each(releases)('the chart of $name', (release) => {
  test("today's schema allows all its values", () => {
    expectNoBreaks(schemaBreaks(schemaOf(release), schemaOf(today), 'input', 'values'));
  });

  test('each of its values still affects the same objects', async () => {
    const [before, now] = await Promise.all(
      [release, today].map((it) => effectsOfValues(it, release)),
    );
    expectNoBreaks(missing(before!, now!));
  });

  test('an upgrade with --reuse-values renders, and changes no selector', async () => {
    // With that flag, Helm takes the installed chart's defaults in place of the new chart's.
    const upgraded = join(temporaryDirectory(), 'leasehold');
    cpSync(today.path(CHART), upgraded, { recursive: true });
    cpSync(release.path(`${CHART}/values.yaml`), join(upgraded, 'values.yaml'));
    const selectorsIn = async (chart: string, values: Values) => {
      const { objects, error } = await render(chart, values);
      expect(error).toBeUndefined();
      const deployments = [...objects].filter(([name]) => name.startsWith('Deployment '));
      return deployments
        .flatMap(([name, text]) => fieldsOf(parse(text).spec.selector, name, () => true))
        .sort();
    };
    for (const values of [{}, allSwitchesOf(release)]) {
      const before = await selectorsIn(release.path(CHART), values);
      const now = await selectorsIn(upgraded, values);
      expectNoBreaks(missing(before, now));
      // The API server refuses any change to a Deployment's selector, an added label too.
      const names = new Set(before.map((fact) => fact.split(/\.| is /)[0]));
      expect(now.filter((fact) => names.has(fact.split(/\.| is /)[0]))).toEqual(before);
    }
  });
});
