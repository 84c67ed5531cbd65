import { join } from 'node:path';

export default function prepare() {
  return [process.execPath, join(import.meta.dirname, 'node', 'main.ts')];
}
