/** Thrown for a stored document that this release can't read, and so must never overwrite. */
export class UnreadableRecord extends Error {}

export type Check = (value: unknown) => boolean;
export type Shape = Readonly<Record<string, Check>>;

export const isText: Check = (value) => typeof value === 'string';
export const isBoolean: Check = (value) => typeof value === 'boolean';
export const isInteger: Check = (value) => Number.isSafeInteger(value);
export const isToken: Check = (value) => typeof value === 'string' && /^\d{1,128}$/.test(value);

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function atLeast(min: number): Check {
  return (value) => typeof value === 'number' && value >= min && value <= Number.MAX_SAFE_INTEGER;
}

export function integerIn(min: number, max: number): Check {
  return (value) => typeof value === 'number' && isInteger(value) && value >= min && value <= max;
}

export function oneOf(values: readonly unknown[]): Check {
  return (value) => values.includes(value);
}

export function optional(check: Check): Check {
  return (value) => value === undefined || check(value);
}

/** Throws unless `value` has every field of `shape`. It may have others. */
export function expectShape(value: unknown, shape: Shape, where: string): void {
  if (!isObject(value)) throw new UnreadableRecord(`${where} is not an object`);
  for (const field in shape) {
    if (shape[field]?.(value[field]) !== true) {
      throw new UnreadableRecord(`${where} has no valid "${field}"`);
    }
  }
}

export function parseObject(text: string, where: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw new UnreadableRecord(`${where} is not JSON`);
  }
  if (!isObject(value)) throw new UnreadableRecord(`${where} is not an object`);
  return value;
}
