import { join } from 'node:path';
import { pythonWithClient } from './python/install.ts';

export default async function prepare() {
  return [await pythonWithClient(), '-B', join(import.meta.dirname, 'python', 'threads.py')];
}
