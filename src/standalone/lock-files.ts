import { readFileSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { type Document, LineCounter, type Tags, isNode, parseAllDocuments } from 'yaml';
import { isObject } from '../lock/shape.ts';
import { explainLockName, isLockName } from '../protocol/names.ts';
import { type Fault, LOCK_TYPE, admit } from './crd.ts';

/** A file can't be used. The message names the file, and where it can the line and the field. */
export class BadLockFile extends Error {}

export interface DeclaredLock {
  readonly name: string;
  /** With the CRD's defaults. */
  readonly spec: object;
  /** `FILE:LINE`. */
  readonly source: string;
}

/** One Kubernetes object in a file. */
interface Manifest {
  readonly object: Record<string, unknown>;
  /** Returns `FILE:LINE` for a field, or for the nearest one around it that the file has. */
  readonly placeOf: (path: readonly string[]) => string;
}

/** Like kubectl, this reads YAML 1.1, in which `yes` is true, but takes dates and times as text. */
const YAML_OPTIONS = {
  version: '1.1',
  uniqueKeys: false,
  prettyErrors: false,
  logLevel: 'silent',
  customTags: (tags: Tags): Tags =>
    tags.filter(
      (tag) =>
        typeof tag === 'string' || !(tag.tag.endsWith(':timestamp') || tag.format === 'TIME'),
    ),
} as const;

/** Gives an error from the file system or the parser the place that it is about. */
function at<T>(place: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new BadLockFile(`${place}: ${error instanceof Error ? error.message : String(error)}`);
  }
}

/** The files that `kubectl apply -f` would read. */
function filesAt(path: string): string[] {
  if (!statSync(path).isDirectory()) return [path];
  const names = readdirSync(path).filter((name) => /\.(ya?ml|json)$/.test(name));
  return names.toSorted().map((name) => join(path, name));
}

/** The object itself, or the items of a list such as `kubectl get -o yaml` prints. */
function objectsIn(value: unknown, placeOf: Manifest['placeOf']): Manifest[] {
  if (!isObject(value)) return [];
  const { kind, items } = value;
  if (!String(kind).endsWith('List') || !Array.isArray(items)) return [{ object: value, placeOf }];
  return items.flatMap((item, index) =>
    objectsIn(item, (path) => placeOf(['items', String(index), ...path])),
  );
}

function offsetOf(document: Document, path: readonly string[]): number {
  const node = document.getIn(path, true);
  if (isNode(node) && node.range) return node.range[0];
  return path.length > 0 ? offsetOf(document, path.slice(0, -1)) : 0;
}

function manifestsIn(file: string): Manifest[] {
  const text = at(file, () => legacyHookDecode(readFileSync(file))).replaceAll(/\r(?!\n)/g, '\n');
  const lineCounter = new LineCounter();
  const lineAt = (offset: number): string => `${file}:${lineCounter.linePos(offset).line}`;
  return parseAllDocuments(text, { ...YAML_OPTIONS, lineCounter }).flatMap((document) => {
    const [error] = document.errors;
    if (error) throw new BadLockFile(`${lineAt(error.pos[0])}: it is not YAML: ${error.message}`);
    const placeOf = (path: readonly string[]): string => lineAt(offsetOf(document, path));
    return objectsIn(
      at(placeOf([]), (): unknown => document.toJS()),
      placeOf,
    );
  });
}

/** Half a match counts, so that a mistake in the other half is reported and not passed over. */
function isLock({ object: { kind, apiVersion } }: Manifest): boolean {
  return kind === LOCK_TYPE.kind || String(apiVersion).startsWith(`${LOCK_TYPE.group}/`);
}

function metadataOf({ object }: Manifest): Record<string, unknown> {
  return isObject(object.metadata) ? object.metadata : {};
}

function lockIn(manifest: Manifest): DeclaredLock {
  const { object, placeOf } = manifest;
  const refusal = ({ path, message }: Fault): BadLockFile =>
    new BadLockFile(`${placeOf(path)}: ${path.join('.')}: ${message}`);
  for (const field of ['apiVersion', 'kind'] as const) {
    const wanted = LOCK_TYPE[field];
    if (object[field] !== wanted) throw refusal({ path: [field], message: `must be ${wanted}` });
  }
  const { name } = metadataOf(manifest);
  const path = ['metadata', 'name'];
  if (typeof name !== 'string') throw refusal({ path, message: 'is required, and must be text' });
  if (!isLockName(name)) throw refusal({ path, message: explainLockName(name) });
  const admitted = admit(object);
  if ('message' in admitted) throw refusal(admitted);
  return { name, spec: admitted.spec, source: placeOf(path) };
}

/**
 * Reads the DistributedLocks in files and directories, and passes over objects of other kinds. With
 * `namespace`, it also passes over the locks that name another. Throws `BadLockFile`.
 */
export function readLocks(paths: readonly string[], namespace: string | undefined): DeclaredLock[] {
  const locks = new Map<string, DeclaredLock>();
  for (const path of paths) {
    const manifests = at(path, () => filesAt(path))
      .flatMap(manifestsIn)
      .filter(isLock)
      .filter((one) => !namespace || (metadataOf(one).namespace || namespace) === namespace);
    if (manifests.length === 0) {
      const where = namespace ? ` for the namespace ${namespace}` : '';
      throw new BadLockFile(`${path}: it has no ${LOCK_TYPE.kind}${where}`);
    }
    for (const lock of manifests.map(lockIn)) {
      const earlier = locks.get(lock.name);
      if (earlier && earlier.source !== lock.source) {
        throw new BadLockFile(
          `${lock.source}: metadata.name: "${lock.name}" is declared at ${earlier.source} too. ` +
            'If they are for different namespaces, choose one with --namespace.',
        );
      }
      locks.set(lock.name, lock);
    }
  }
  return [...locks.values()];
}
