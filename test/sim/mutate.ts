// Usage: npm run sim:mutations -- [PART OF A NAME...]
// Shows that the simulator can fail. No file is changed: each mutant lives in a process's memory.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { MUTATIONS } from './mutations.ts';

const SEEDS = 5000;

const wanted = process.argv.slice(2);
const chosen = MUTATIONS.filter(
  ({ name }) => wanted.length === 0 || wanted.some((part) => name.includes(part)),
);
const mutant = fileURLToPath(new URL('mutant.ts', import.meta.url));
let caught = 0;
for (const { name } of chosen) {
  const { status, stdout, stderr } = spawnSync(process.execPath, [mutant, name, String(SEEDS)], {
    encoding: 'utf8',
  });
  if (status === 0) caught += 1;
  console.log(`${status === 0 ? 'ok    ' : 'FAILED'} ${name}: ${(stdout || stderr).trim()}`);
}
console.log(`${caught} of ${chosen.length} mutations were caught`);
process.exitCode = chosen.length > 0 && caught === chosen.length ? 0 : 1;
