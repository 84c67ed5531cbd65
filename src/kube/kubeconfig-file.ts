import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { type Document, isScalar, parseAllDocuments, visit } from 'yaml';
import { ConfigError, messageOf } from './credentials.ts';
import { SHAPES, type Sections, isMapping, misshapen } from './kubeconfig-shape.ts';

export interface File {
  readonly path: string;
  readonly content: Readonly<Record<string, unknown>>;
}

/** A cluster, user or context, and the file that its relative paths start from. */
export interface Entry<T> {
  readonly name: string;
  readonly value: T;
  readonly path: string;
}

/**
 * The limit on YAML aliases. It allows thousands of contexts that share an anchor, but no file that
 * takes long to expand.
 */
const MAX_ALIASES = 10_000;

const MERGE_KEY = '<<';

/** Like kubectl, allows a key to be repeated, and a line to end in a carriage return alone. */
export function documentsIn(path: string): Document[] {
  const text = legacyHookDecode(readFileSync(path)).replaceAll(/\r(?!\n)/g, '\n');
  return parseAllDocuments(text, { uniqueKeys: false, merge: false, logLevel: 'silent' });
}

/**
 * Applies a mapping's merge keys. For kubectl a merge overrides the keys above it,
 * though YAML says otherwise, and that can decide the namespace.
 */
function merged(_key: unknown, value: unknown): unknown {
  if (!isMapping(value)) return value;
  const fields = Object.entries(value).flatMap(([key, field]): [string, unknown][] => {
    if (!key.startsWith(MERGE_KEY)) return [[key, field]];
    const sources = [field].flat();
    if (!sources.every(isMapping)) throw new Error(`${MERGE_KEY} must name one or more mappings`);
    return sources.toReversed().flatMap((source) => Object.entries(source));
  });
  return Object.fromEntries(fields);
}

/**
 * Converts a document to plain values. Each stays text as it was typed, so that `007` is not 7.
 * Only extensions keep their types.
 */
function contentOf(document: Document): unknown {
  if (document.errors[0]) throw document.errors[0];
  let merges = 0;
  visit(document, {
    Pair(_, { key }) {
      if (!isScalar(key)) return undefined;
      // A mapping may have several merge keys, and each must survive as a key of its own.
      if (key.value === MERGE_KEY) key.value = `${MERGE_KEY}${merges++}`;
      return key.value === 'extension' ? visit.SKIP : undefined;
    },
    Scalar(_, scalar) {
      if (scalar.value !== null && typeof scalar.value !== 'string') scalar.value = scalar.source;
    },
  });
  return document.toJS({ reviver: merged, maxAliasCount: MAX_ALIASES });
}

/** Reads a kubeconfig. As for kubectl, only its first YAML document counts. */
export function readKubeconfig(path: string): File {
  try {
    const [document] = documentsIn(path);
    const content = (document && contentOf(document)) ?? {};
    if (!isMapping(content)) throw new Error('it is not a YAML mapping');
    return { path: resolve(path), content };
  } catch (error) {
    throw new ConfigError(
      `cannot read the kubeconfig ${path}: ${messageOf(error).replace(/:$/, '')}`,
    );
  }
}

/** Finds a cluster, user or context by name. It comes whole from the first file that has it. */
export function findEntry<K extends keyof Sections>(
  files: readonly File[],
  section: K,
  name = '',
): Entry<Sections[K]> | undefined {
  for (const { path, content } of files) {
    const entries = content[`${section}s`] ?? [];
    const fault = (what: string): Error => new ConfigError(`in the kubeconfig ${path}, ${what}`);
    if (!Array.isArray(entries)) throw fault(`${section}s must be a list`);
    const [entry, twin] = entries.filter(isMapping).filter((other) => (other.name ?? '') === name);
    if (!entry) continue;
    if (twin) throw fault(`two ${section}s are named "${name}"`);
    const value = entry[section] ?? {};
    const wrong = misshapen(section, value, SHAPES[section]);
    if (wrong) throw fault(`${section} "${name}": ${wrong}`);
    return { name, value, path };
  }
  return undefined;
}
