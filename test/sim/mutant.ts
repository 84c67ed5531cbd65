// Usage: node test/sim/mutant.ts NAME SEEDS
// Applies one mutation to the source as it is loaded, and runs seeds until one catches it.
import { registerHooks } from 'node:module';
import { MUTATIONS } from './mutations.ts';

const [name, seeds] = process.argv.slice(2);
const { file, from, to, caughtBy } = MUTATIONS.find((mutation) => mutation.name === name)!;
const target = new URL(`../../src/${file}`, import.meta.url).href;
let applied = false;

registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    if (url !== target) return loaded;
    const parts = Buffer.from(loaded.source as Uint8Array)
      .toString()
      .split(from);
    applied = parts.length === 2;
    return { ...loaded, source: parts.join(to) };
  },
});

const { simulate } = await import('./simulate.ts');
let verdict = applied ? `survived ${seeds} seeds` : `no longer applies to src/${file}`;
process.exitCode = 1;
for (let seed = 1; applied && seed <= Number(seeds); seed++) {
  const { violation } = await simulate(seed);
  if (!violation || !caughtBy.includes(violation.check)) continue;
  verdict = `caught by seed ${seed}, ${violation.check}: ${violation.detail}`;
  process.exitCode = 0;
  break;
}
console.log(verdict);
