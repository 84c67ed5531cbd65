import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { register as registerCleanup } from './commands/cleanup.ts';
import { register as registerDev } from './commands/dev.ts';
import { register as registerOperator } from './commands/operator.ts';
import { register as registerSidecar } from './commands/sidecar.ts';
import { UsageError, applyEnvironment } from './flags.ts';

/** Runs the executable. A command loads its implementation only when chosen, to start quickly. */
export async function main(argv: string[]): Promise<void> {
  const program = new Command('leasehold')
    .description('Distributed locks and leader election for Kubernetes')
    .version(manifest.version)
    .addHelpText('afterAll', '\nEvery flag can also be set as LEASEHOLD_<FLAG>.')
    .configureOutput({
      outputError: (text, write) => write(`${text.trim().replaceAll('\n', ' ')}\n`),
    })
    .hook('preAction', (_program, command) => applyEnvironment(command, process.env));

  registerSidecar(program);
  registerOperator(program);
  registerCleanup(program);
  registerDev(program);

  try {
    await program.parseAsync(argv);
  } catch (error) {
    if (!(error instanceof UsageError)) throw error;
    program.error(`error: ${error.message}`);
  }
}
