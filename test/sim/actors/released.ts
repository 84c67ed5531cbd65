// With SIM_RELEASED set to the checkout of a release, that release's own engine plays the released
// sidecars, as in the compatibility test. Otherwise today's does, with no peers and no patches.
import { pathToFileURL } from 'node:url';
import { Engine } from '../../../src/engine/engine.ts';

async function load(checkout: string): Promise<typeof Engine> {
  const from = (file: string) => import(pathToFileURL(`${checkout}/src/${file}`).href);
  const [released, { Hold }, errors, today] = await Promise.all([
    from('engine/engine.ts'),
    from('engine/hold.ts'),
    from('protocol/errors.ts'),
    import('../../../src/protocol/errors.ts'),
  ]);
  Hold.prototype.promiseWindow = Hold.prototype.lend;
  released.Engine.prototype.announceTermination = () => {};
  // The simulated apps know a refusal by its class.
  Object.setPrototypeOf(errors.LockError.prototype, today.LockError.prototype);
  return released.Engine;
}

const checkout = process.env.SIM_RELEASED;
export const ReleasedEngine = checkout ? await load(checkout) : Engine;
