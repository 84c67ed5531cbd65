import { describe, test } from 'vitest';
import { type Namespace, eventually, freshNamespace } from '../support/index.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, fieldsOf, missing } from './differences.ts';
import { samplesOf, schemaBreaks } from './schemas.ts';

const schemaOf = (version: any) => version?.schema.openAPIV3Schema.properties;

/** Lists the names by which kubectl and other clients reach a build's resources and columns. */
const namesIn = (build: Build) =>
  build.crds.flatMap(({ metadata, spec: { names, scope, versions } }) => [
    ...fieldsOf({ names, scope }, metadata.name, () => true),
    ...versions.flatMap(({ name, served, subresources, additionalPrinterColumns = [] }: any) => [
      ...fieldsOf({ served, subresources }, `${metadata.name}/${name}`, () => true),
      ...additionalPrinterColumns.map(
        (column: any) => `${metadata.name}/${name} column ${column.name}`,
      ),
    ]),
  ]);

/** Has the API server judge each spec, and lists what it would store of those that it accepts. */
async function storedFields(ns: Namespace, crd: any, version: string, specs: object[]) {
  const { group, names } = crd.spec;
  const path = `/apis/${group}/${version}/namespaces/${ns.name}/${names.plural}`;
  await eventually(() => ns.cluster.call('GET', path));
  const facts: string[] = [];
  for (const spec of specs) {
    const object = {
      apiVersion: `${group}/${version}`,
      kind: names.kind,
      metadata: { name: 'sample' },
      spec,
    };
    const { status, body } = await ns.cluster.request('POST', `${path}?dryRun=All`, object);
    if (status === 201)
      facts.push(...fieldsOf(body.spec, `${JSON.stringify(spec)}: spec`, () => true));
  }
  return facts;
}

describe.each(releases)('the CRDs of $name', (release) => {
  test("today's have their names, columns, fields, limits and defaults", () => {
    const breaks = missing(namesIn(release), namesIn(today));
    for (const { metadata, spec } of release.crds) {
      const current = today.crds.find((crd) => crd.metadata.name === metadata.name);
      for (const version of spec.versions) {
        const before = schemaOf(version);
        const now = schemaOf(current?.spec.versions.find(({ name }: any) => name === version.name));
        breaks.push(...schemaBreaks(before.spec, now?.spec, 'input', 'spec'));
        // A released operator writes the status during a rollout, and users' programs read it.
        breaks.push(...schemaBreaks(before.status, now?.status, 'input', 'status'));
        breaks.push(...schemaBreaks(before.status, now?.status, 'output', 'status'));
      }
    }
    expectNoBreaks(breaks);
  });

  test('the API server stores each pair of their fields as it did', async () => {
    const ns = await freshNamespace();
    for (const crd of release.crds) {
      // Under a group of its own, the released CRD can stand beside today's.
      const group = `release-${release.name}.${crd.spec.group}`;
      const copy = { ...crd, metadata: { name: `${crd.spec.names.plural}.${group}` } };
      copy.spec = { ...crd.spec, group, names: { ...crd.spec.names, shortNames: [] } };
      await ns.cluster.call(
        'POST',
        '/apis/apiextensions.k8s.io/v1/customresourcedefinitions',
        copy,
      );
      for (const version of crd.spec.versions) {
        const fields = Object.entries(schemaOf(version).spec.properties);
        const settings = fields.flatMap(([name, schema]) =>
          samplesOf(schema).map((it) => ({ [name]: it })),
        );
        // Validation rules relate one field to another, so the fields are tried in pairs.
        const specs = settings.flatMap((one, index) =>
          settings.slice(index).map((other) => ({ ...one, ...other })),
        );
        const [before, now] = await Promise.all(
          [copy, crd].map((it) => storedFields(ns, it, version.name, specs)),
        );
        expectNoBreaks(missing(before!, now!));
      }
    }
  });
});
