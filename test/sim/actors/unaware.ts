import type { Copy, Store } from '../../../src/engine/store.ts';
import type { LockDocument } from '../../../src/lock/document.ts';

function renamed({ annotations, spec }: LockDocument, from: RegExp, to: string): LockDocument {
  const entries = Object.entries(annotations).map(([name, text]) => [name, text.replace(from, to)]);
  return { annotations: Object.fromEntries(entries), spec };
}

function hidden<T extends { kind: string }>(outcome: T): T {
  const copy = outcome as unknown as Copy;
  if (copy.kind !== 'present') return outcome;
  return { ...outcome, document: renamed(copy.document, /"(member|shards)":/g, '"unknown-$1":') };
}

/**
 * Gives the fields of groups other names on the way in, and their own on the way out. Today's engine
 * then carries them along and takes members for shared holders, as the last release does.
 */
export function unawareOfGroups(store: Store): Store {
  return {
    read: (...call) => store.read(...call).then(hidden),
    create: (...call) => store.create(...call).then(hidden),
    annotate: (...call) => store.annotate(...call).then(hidden),
    write: (address, base, document, options) =>
      store.write(address, base, renamed(document, /"unknown-/g, '"'), options).then(hidden),
    watch: (address, onCopy) => store.watch(address, (copy) => onCopy(hidden(copy))),
  };
}
