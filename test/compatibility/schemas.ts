// Reads the JSON schemas of the OpenAPI document, the CRD and the chart's values.
import { Ajv } from 'ajv';

const ajv = new Ajv({ strict: false, validateSchema: false, validateFormats: false });

/** Between them, these fit every pattern that the schemas have. */
const TEXTS = ['sample', '45s', '25%', '300Mi', `sha256:${'a'.repeat(64)}`];

const CHARACTERS = ['', ...'a0-._:/@%hmsGMi'.split('')];

/** Every text of up to three of those characters. */
const SHORT_TEXTS = CHARACTERS.flatMap((a) =>
  CHARACTERS.flatMap((b) => CHARACTERS.map((c) => a + b + c)),
);

/** Gives a copy of `document` in which each `$ref` is replaced by what it points to. */
export function withoutReferences(document: any, node = document): any {
  if (typeof node !== 'object' || node === null) return node;
  if (Array.isArray(node)) return node.map((item) => withoutReferences(document, item));
  if (typeof node.$ref === 'string') {
    const keys: string[] = node.$ref.split('/').slice(1);
    return withoutReferences(
      document,
      keys.reduce((parent, key) => parent[key], document),
    );
  }
  const entries = Object.entries(node);
  return Object.fromEntries(
    entries.map(([key, value]) => [key, withoutReferences(document, value)]),
  );
}

/** Splits a schema that allows several types or shapes into one schema for each. */
export function alternativesOf(schema: any): any[] {
  const listed = schema.anyOf ?? schema.oneOf;
  if (listed) return listed.flatMap(alternativesOf);
  return [schema.type].flat().map((type) => ({ ...schema, type }));
}

const valuesOf = (schema: any): unknown[] | undefined =>
  'const' in schema ? [schema.const] : (schema.enum ?? schema['x-extensible-enum']);

/** Tells alternatives apart: events by their name, and anything else by its type. */
const kindOf = (schema: any): string =>
  schema.properties?.event?.const ?? schema.type ?? 'any type';

const LOWER_LIMITS = ['minimum', 'exclusiveMinimum', 'minLength', 'minItems', 'minProperties'];
const UPPER_LIMITS = ['maximum', 'exclusiveMaximum', 'maxLength', 'maxItems', 'maxProperties'];

/** Patterns can't be compared as text, so texts that fit the released one are tried on today's. */
function takesSameTexts(before: any, now: any) {
  const ofEachLength = Array.from({ length: 300 }, (_, length) => 'a'.repeat(length));
  const [wasValid, isValid] = [ajv.compile(before), ajv.compile(now)];
  return [...SHORT_TEXTS, ...TEXTS, ...ofEachLength].every(
    (text) => !wasValid(text) || isValid(text),
  );
}

function tightenedRules(before: any, now: any) {
  if (before.type === 'string' && before.pattern)
    return takesSameTexts(before, now) ? [] : ['pattern or length'];
  const differs = (rule: string) => JSON.stringify(now[rule]) !== JSON.stringify(before[rule]);
  return [
    ...LOWER_LIMITS.filter((rule) => now[rule] > (before[rule] ?? -Infinity)),
    ...UPPER_LIMITS.filter((rule) => now[rule] < (before[rule] ?? Infinity)),
    ...['format', 'not', 'uniqueItems'].filter((rule) => now[rule] && differs(rule)),
    ...(now.type === 'string' && now.pattern ? ['pattern'] : []),
    ...(now.additionalProperties === false && differs('additionalProperties')
      ? ['additionalProperties']
      : []),
    ...(valuesOf(now) && !valuesOf(before) ? ['enum'] : []),
  ];
}

/**
 * Lists how today's schema breaks a program that was written against the released one. An `input`
 * must accept all that it did. An `output` must have all that it had, and no type that is new.
 */
export function schemaBreaks(
  released: any,
  current: any,
  use: 'input' | 'output',
  path: string,
): string[] {
  if (current === undefined) return [`${path} is gone`];
  const [earlier, later] = [alternativesOf(released), alternativesOf(current)];
  const breaks: string[] = [];
  for (const before of earlier) {
    const now = later.find((candidate) => kindOf(candidate) === kindOf(before));
    const where = before.properties?.event?.const ? `${path}(${kindOf(before)})` : path;
    if (now) breaks.push(...alternativeBreaks(before, now, use, where));
    else breaks.push(`${path} can no longer be ${kindOf(before)}`);
  }
  for (const { type } of use === 'output' ? later : []) {
    if (!earlier.some((before) => before.type === type)) breaks.push(`${path} can now be ${type}`);
  }
  return breaks;
}

function alternativeBreaks(before: any, now: any, use: 'input' | 'output', path: string) {
  const breaks: string[] = [];
  const without = (all: any[] = [], some: any[] = []) => all.filter((item) => !some.includes(item));
  for (const value of without(valuesOf(before), valuesOf(now) ?? valuesOf(before))) {
    breaks.push(`${path} can no longer be ${value}`);
  }
  if ('default' in before && JSON.stringify(before.default) !== JSON.stringify(now.default)) {
    breaks.push(`${path} has another default`);
  }
  if (use === 'input') {
    for (const rule of tightenedRules(before, now)) breaks.push(`${path} has a new ${rule}`);
    for (const name of without(now.required, before.required))
      breaks.push(`${path}.${name} is now required`);
  } else {
    for (const name of without(before.required, now.required))
      breaks.push(`${path}.${name} may now be absent`);
  }
  for (const [name, field] of Object.entries(before.properties ?? {})) {
    breaks.push(...schemaBreaks(field, now.properties?.[name], use, `${path}.${name}`));
  }
  for (const part of ['items', 'additionalProperties']) {
    if (typeof before[part] !== 'object' || typeof now[part] !== 'object') continue;
    breaks.push(...schemaBreaks(before[part], now[part], use, `${path}[]`));
  }
  return breaks;
}

/** Gives values that a schema allows: each of a list of choices, and else one of each type. */
export function samplesOf(schema: any): any[] {
  return alternativesOf(schema).flatMap((alternative) => {
    const samples = candidatesFor(alternative).filter((value) => ajv.validate(alternative, value));
    if (samples.length === 0) throw new Error(`no sample fits ${JSON.stringify(alternative)}`);
    return valuesOf(alternative) || alternative.type === 'boolean' ? samples : samples.slice(0, 1);
  });
}

function candidatesFor(schema: any): unknown[] {
  const listed = valuesOf(schema);
  if (listed) return listed;
  switch (schema.type) {
    case 'null':
      return [null];
    case 'boolean':
      return [true, false];
    case 'integer':
    case 'number':
      return [7, schema.minimum];
    case 'array':
      return [samplesOf(schema.items).slice(0, 1)];
    case 'object': {
      const { additionalProperties: other, properties } = schema;
      if (!properties) return [{ sample: other?.type ? samplesOf(other)[0] : 'sample' }];
      const required: string[] = schema.required ?? [];
      return [Object.fromEntries(required.map((name) => [name, samplesOf(properties[name])[0]]))];
    }
    default:
      return TEXTS;
  }
}
