import { afterAll, inject } from 'vitest';
import { cleanUp } from './cleanup.ts';

Object.assign(process.env, inject('env'));

afterAll(cleanUp);
