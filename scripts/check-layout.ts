// Usage: node scripts/check-layout.ts [SRC_DIR]
// Fails when a part of src/ imports one that it must not know. Imports of types count too.
import { globSync, readFileSync } from 'node:fs';
import { dirname, join, relative, resolve, sep } from 'node:path';

const CORE = ['protocol', 'lock', 'engine'];

const MAY_IMPORT: Record<string, readonly string[] | 'anything'> = {
  protocol: [],
  lock: ['protocol'],
  engine: ['protocol', 'lock'],
  kube: [],
  stores: [...CORE, 'kube'],
  telemetry: [],
  sidecar: [...CORE, 'telemetry'],
  operator: [...CORE, 'kube', 'stores', 'telemetry'],
  client: ['protocol'],
  toolchain: [],
  cli: 'anything',
};

/** The simulator runs these on a virtual clock, so they can't reach timers, sockets or chance. */
const WITHOUT_NODE = ['lock', 'engine'];

const IMPORT = /\b(?:from|import)\s*\(?\s*['"]([^'"\n]+)['"]/g;

function violationsIn(source: string, file: string): string[] {
  const part = file.split(sep)[0] ?? '';
  const allowed = MAY_IMPORT[part];
  if (allowed === undefined) return [`${file}: ${part} is not a part of the layout`];
  if (allowed === 'anything') return [];
  const imports = readFileSync(join(source, file), 'utf8').matchAll(IMPORT);
  return [...imports].flatMap(([, specifier = '']) => {
    const target = relative(source, resolve(source, dirname(file), specifier)).split(sep)[0] ?? '';
    const isAllowed = specifier.startsWith('.')
      ? target === part || allowed.includes(target)
      : !(WITHOUT_NODE.includes(part) && specifier.startsWith('node:'));
    return isAllowed ? [] : [`${file}: ${part} may not import ${specifier}`];
  });
}

const source = resolve(process.argv[2] ?? join(import.meta.dirname, '..', 'src'));
const files = globSync('**/*.{ts,js}', { cwd: source });
const violations = files.flatMap((file) => violationsIn(source, file));
if (files.length === 0) violations.push(`${source} has no source files`);
for (const violation of violations) console.error(violation);
process.exitCode = violations.length === 0 ? 0 : 1;
