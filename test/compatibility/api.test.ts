import { describe, expect, test } from 'vitest';
import { tourApi } from './api-tour.ts';
import { type Build, releases, today } from './builds.ts';
import { expectNoBreaks, missing } from './differences.ts';
import { alternativesOf, samplesOf, schemaBreaks, withoutReferences } from './schemas.ts';

/** The operations of a build's OpenAPI document, by a route such as `GET /v1/holds/{id}`. */
function operationsOf(build: Build) {
  const operations = new Map<string, any>();
  for (const [path, methods] of Object.entries<any>(withoutReferences(build.openApi).paths)) {
    for (const method in methods)
      operations.set(`${method.toUpperCase()} ${path}`, methods[method]);
  }
  return operations;
}

const bodyOf = (operation: any) => operation.requestBody?.content['application/json'].schema;

/** Treats an operation's parameters as the fields of one object, so that they compare like a body. */
const parametersOf = ({ parameters }: any) => ({
  type: 'object',
  properties: Object.fromEntries(parameters.map((it: any) => [it.name, it.schema])),
  required: parameters.filter((it: any) => it.required).map((it: any) => it.name),
});

function operationBreaks(route: string, before: any, now: any) {
  if (!now) return [`${route} is gone`];
  const breaks = schemaBreaks(
    parametersOf(before),
    parametersOf(now),
    'input',
    `${route} parameters`,
  );
  // Generated clients name their functions after it.
  if (now.operationId !== before.operationId) breaks.push(`${route} has another operationId`);
  if (now.requestBody?.required && !before.requestBody?.required)
    breaks.push(`${route} needs a body`);
  if (bodyOf(before))
    breaks.push(...schemaBreaks(bodyOf(before), bodyOf(now), 'input', `${route} body`));
  for (const [status, response] of Object.entries<any>(before.responses)) {
    if (!now.responses[status]) breaks.push(`${route} ${status} is gone`);
    for (const [type, { schema }] of Object.entries<any>(response.content ?? {})) {
      const current = now.responses[status]?.content?.[type]?.schema;
      breaks.push(...schemaBreaks(schema, current, 'output', `${route} ${status}`));
    }
  }
  return breaks;
}

/** Sends each field of each released request body by itself, and lists those that were accepted. */
async function acceptedFields(build: Build, release: Build) {
  const { api } = await build.startSidecar({}, release);
  const accepted: string[] = [];
  let locks = 0;
  for (const [route, operation] of operationsOf(release)) {
    const schema = bodyOf(operation);
    for (const [field, fieldSchema] of Object.entries(schema?.properties ?? {})) {
      for (const value of samplesOf(fieldSchema)) {
        // Each request takes a lock of its own, so that none has to wait.
        const name = `lock-${++locks}`;
        const [method, path] = route.replace('{name}', name).split(' ');
        const body = JSON.stringify({ ...samplesOf(schema)[0], [field]: value });
        const response = await api.send(method!, path!, body.replaceAll('sample', name));
        response.destroy();
        if (response.statusCode === 200) accepted.push(`${route} takes ${body}`);
      }
    }
  }
  return accepted;
}

/** One needs a bug and the other 10,000 holds, so only the two documents are compared for them. */
const CODES_NOT_PROVOKED = ['internal', 'too-many'];

describe.concurrent.each(releases)('the HTTP API of $name', (release) => {
  test("today's OpenAPI document has its routes, fields, limits, events and codes", () => {
    const now = operationsOf(today);
    const before = [...operationsOf(release)];
    expectNoBreaks(before.flatMap(([route, it]) => operationBreaks(route, it, now.get(route))));
  });

  test("today's sidecar takes each of its request fields", async () => {
    const [before, now] = await Promise.all(
      [release, today].map((it) => acceptedFields(it, release)),
    );
    expectNoBreaks(missing(before!, now!));
  });

  test("today's sidecar gives the same answers on each route, with each error and event", async () => {
    const [before, now] = await Promise.all([tourApi(release, release), tourApi(today, release)]);
    expectNoBreaks(missing(before.facts, now.facts));

    const { Code, HoldStreamLine, StateStreamLine } = withoutReferences(release.openApi).components
      .schemas;
    const lines = [HoldStreamLine, StateStreamLine].flatMap(alternativesOf);
    const codes: string[] = Code['x-extensible-enum'];
    const wanted = [
      ...codes
        .filter((code) => !CODES_NOT_PROVOKED.includes(code))
        .map((code) => `code is "${code}"`),
      ...lines.map(({ properties }) => `event is "${properties.event.const}"`),
    ];
    const left = [
      ...[...operationsOf(release).keys()].filter((route) => !before.routes.has(route)),
      ...wanted.filter((ending) => !before.facts.some((fact) => fact.endsWith(ending))),
    ];
    expect(left, 'api-tour.ts must cover these too').toEqual([]);
  });
});
