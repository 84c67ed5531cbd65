// Usage: npm run sim:mutations -- [PART OF A NAME...]
// Shows that the simulator can fail. No file is changed: each mutant lives in a process's memory.
import { execFile } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { MUTATIONS } from './mutations.ts';

const SEEDS = 5000;
const run = promisify(execFile);

const wanted = process.argv.slice(2);
const chosen = MUTATIONS.filter(
  ({ name }) => wanted.length === 0 || wanted.some((part) => name.includes(part)),
);
const mutant = fileURLToPath(new URL('mutant.ts', import.meta.url));
let caught = 0;
const pending = chosen.values();
async function work() {
  for (const { name } of pending) {
    const { code, stdout, stderr } = await run(process.execPath, [
      mutant,
      name,
      String(SEEDS),
    ]).catch((error) => error);
    if (code === undefined) caught += 1;
    console.log(
      `${code === undefined ? 'ok    ' : 'FAILED'} ${name}: ${(stdout || stderr).trim()}`,
    );
  }
}
await Promise.all(Array.from({ length: availableParallelism() }, work));
console.log(`${caught} of ${chosen.length} mutations were caught`);
process.exitCode = chosen.length > 0 && caught === chosen.length ? 0 : 1;
