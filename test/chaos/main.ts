import { Command, InvalidArgumentError } from 'commander';
import { duration } from '../../src/cli/flags.ts';
import { runCheck } from '../support/command.ts';
import { runChaos } from './chaos.ts';

function jsonObject(text: string): object {
  try {
    const value = JSON.parse(text);
    if (value?.constructor === Object) return value;
  } catch {
    // Reported below.
  }
  throw new InvalidArgumentError('Write a JSON object, such as {"order":"Random"}.');
}

const command = new Command('npm run chaos --')
  .description("Jepsen's lost-update test: five apps share a set while their processes suffer")
  .option('--duration <duration>', 'for how long faults are injected (default: 1m)', duration)
  .option('--spec <json>', 'declare the lock with this spec', jsonObject)
  .option('--key <key>', 'lock this key; the spec must have keys')
  .argument('[sidecar-flags...]', 'after a further --, more flags for each sidecar')
  .parse();
const { duration: durationMs = 60_000, spec, key } = command.opts();

await runCheck(async (namespace) => {
  const options = { namespace, durationMs, spec, key, sidecarArgs: command.args };
  const result = await runChaos({ ...options, log: console.log });
  console.table(result.faults);
  console.table({ 'tokens checked': result.fenced, 'tokens ignored': result.unfenced });
  console.log(`${result.grants} grants, ${result.violations.length} overlapping or out of order`);
  for (const violation of result.violations) console.log(violation);
  return result.fenced.lost === 0 && result.violations.length === 0;
});
