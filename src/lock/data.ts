import { LIMITS, byteLength } from '../protocol/limits.ts';
import type { Data, DataPatch } from '../protocol/wire.ts';

/** The patched data, or nothing if it would be too large. */
export function patchData(data: Data, patch: DataPatch): Data | undefined {
  // This uses a Map, because on a plain object the name "__proto__" couldn't be set.
  const values = new Map(Object.entries(data));
  for (const [name, value] of Object.entries(patch)) {
    if (value === null) values.delete(name);
    else values.set(name, value);
  }
  const patched = Object.fromEntries(values);
  return byteLength(JSON.stringify(patched)) <= LIMITS.dataBytes ? patched : undefined;
}
