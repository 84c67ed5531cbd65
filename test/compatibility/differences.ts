import { expect } from 'vitest';
import { INTENDED_DIFFERENCES } from './releases.ts';

export function expectNoBreaks(breaks: string[]) {
  expect([...new Set(breaks)].filter((line) => !INTENDED_DIFFERENCES.includes(line))).toEqual([]);
}

/** Takes lines that each state a fact, and gives a break for each that is no longer true today. */
export function missing(released: Iterable<string>, current: Iterable<string>) {
  const [before, now] = [[...released], new Set(current)];
  if (before.length === 0) throw new Error('nothing was found in the release to compare with');
  return before.filter((fact) => !now.has(fact)).map((fact) => `gone: ${fact}`);
}

/** Lists each field of a JSON value with its type, or with its value if `isExact` says so. */
export function fieldsOf(value: any, path: string, isExact = (_path: string) => false): string[] {
  if (Array.isArray(value)) {
    return [`${path} is a list`, ...value.flatMap((item) => fieldsOf(item, `${path}[]`, isExact))];
  }
  if (typeof value === 'object' && value !== null) {
    const inner = Object.keys(value).flatMap((key) =>
      fieldsOf(value[key], `${path}.${key}`, isExact),
    );
    return [`${path} is an object`, ...inner];
  }
  return [
    `${path} is ${value === null || isExact(path) ? JSON.stringify(value) : `a ${typeof value}`}`,
  ];
}
