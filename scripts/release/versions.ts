import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, type Release } from './release.ts';

/** Each place that states the version. In each file, the first match counts. */
const PLACES: readonly (readonly [file: string, version: RegExp])[] = [
  ['package.json', /"version": "(.*)"/],
  ['package-lock.json', /"version": "(.*)"/],
  ['src/sidecar/openapi.json', /"version": "(.*)"/],
  ['charts/leasehold/Chart.yaml', /^version: ['"]?([^\s'"]+)/m],
  ['charts/leasehold/Chart.yaml', /^appVersion: ['"]?([^\s'"]+)/m],
  ['guard/main.go', /^const version = "(.*)"/m],
  ['clients/python/pyproject.toml', /^version = "(.*)"/m],
  ['clients/java/pom.xml', /<version>(.*)<\/version>/],
];

export function checkVersions({ tag, version }: Release): void {
  const differences = PLACES.flatMap(([file, pattern]) => {
    const [text, found] = pattern.exec(readFileSync(join(ROOT, file), 'utf8')) ?? ['no version'];
    return found === version ? [] : [`  ${file} has ${text}`];
  });
  if (differences.length > 0)
    throw new Error([`the tag is ${tag}, but`, ...differences].join('\n'));
}
