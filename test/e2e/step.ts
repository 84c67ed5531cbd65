import { spawn } from 'node:child_process';
import { once } from 'node:events';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT } from '../support/index.ts';

/** Named as in docs/install.md, so that its commands run unchanged. It is never pushed or pulled. */
export const IMAGE = { repository: 'registry.example.com/leasehold', tag: manifest.version };
export const IMAGE_NAME = `${IMAGE.repository}:${IMAGE.tag}`;

/** Runs a command in the checkout, with its output shown. */
export async function step([program, ...args]: string[], env: NodeJS.ProcessEnv = {}) {
  const child = spawn(program!, args, {
    cwd: ROOT,
    env: { ...process.env, ...env },
    stdio: ['ignore', 'inherit', 'inherit'],
  });
  const forward = () => child.kill('SIGTERM');
  process.on('SIGTERM', forward).on('SIGINT', forward);
  const [code, signal] = await once(child, 'exit');
  process.off('SIGTERM', forward).off('SIGINT', forward);
  if (code !== 0) throw new Error(`${program} ended with ${signal ?? code}`);
}
