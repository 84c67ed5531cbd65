import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { temporaryDirectory } from './cleanup.ts';
import { ROOT, findProgram, output } from './processes.ts';

export const CHART = join(ROOT, 'charts', 'leasehold');
export const helm = await findProgram('helm');

export function valuesFlag(values: object) {
  const file = join(temporaryDirectory(), 'values.json');
  writeFileSync(file, JSON.stringify(values));
  return `--values=${file}`;
}

export function templateArgs(values: object, release = 'leasehold') {
  return ['template', release, CHART, '--namespace=system', valuesFlag(values)];
}

/** The chart's objects. `flags` are further arguments of `helm template`. */
export async function render(values: object = {}, release?: string, ...flags: string[]) {
  const text = await output(helm, [...templateArgs(values, release), ...flags]);
  return parseAllDocuments(text)
    .map((document): any => document.toJS())
    .filter(Boolean);
}

export const ofKind = (objects: any[], kind: string) =>
  objects.filter((object) => object.kind === kind);
