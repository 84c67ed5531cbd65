import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageOf } from '../../src/toolchain/programs.js';
import { ROOT } from '../support/processes.ts';

test("the image's Node and Go are the releases that the tests run on", () => {
  const [node, go] = ['node', 'go'].map((program) => packageOf(program)!.version);
  const bases = readFileSync(join(ROOT, 'Dockerfile'), 'utf8').match(/(?<=_IMAGE=).*/g);
  expect(bases).toEqual([`node:${node}-slim`, `node:${node}-slim`, `golang:${go}`]);
});
