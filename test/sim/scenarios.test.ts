import { test } from 'vitest';
import { SCENARIOS } from './scenarios/index.ts';

test.each(Object.keys(SCENARIOS))('%s', (name) => SCENARIOS[name]!());
