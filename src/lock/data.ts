import { LIMITS, byteLength } from '../protocol/limits.ts';
import type { Data, DataPatch } from '../protocol/wire.ts';

/** The patched data, or nothing if it would be too large. */
export function patchData(data: Data, patch: DataPatch): Data | undefined {
  // A Map, because "__proto__" is as good a name as any other.
  const values = new Map(Object.entries(data));
  for (const [name, value] of Object.entries(patch)) {
    if (value === null) values.delete(name);
    else values.set(name, value);
  }
  const patched = Object.fromEntries(values);
  return byteLength(JSON.stringify(patched)) <= LIMITS.dataBytes ? patched : undefined;
}
