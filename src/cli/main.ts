import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { register as registerCleanup } from './commands/cleanup.ts';
import { register as registerDev } from './commands/dev.ts';
import { register as registerDoctor } from './commands/doctor.ts';
import { register as registerOperator } from './commands/operator.ts';
import { register as registerRevoke } from './commands/revoke.ts';
import { register as registerRun } from './commands/run.ts';
import { register as registerSidecar } from './commands/sidecar.ts';
import { register as registerStatus } from './commands/status.ts';
import { UsageError, applyEnvironment, applyEquals } from './flags.ts';
import { withoutStoreUrls } from './store-flag.ts';
import { printable } from './terminal.ts';

/** As with kubectl, the flags that say where may come first: `leasehold -n shop status`. */
function commandFirst(args: readonly string[]): string[] {
  let index = 0;
  for (;;) {
    const arg = args[index] ?? '';
    if (/^(-n|--namespace|--context|--kubeconfig)$/.test(arg)) index += 2;
    else if (/^(-n.+|--(namespace|context|kubeconfig)=.*)$/.test(arg)) index += 1;
    else break;
  }
  return [...args.slice(index, index + 1), ...args.slice(0, index), ...args.slice(index + 1)];
}

/** A command loads its implementation only when chosen, to start quickly. */
export function createProgram(): Command {
  const program = new Command('leasehold')
    .description('Distributed locks and leader election for Kubernetes')
    .version(manifest.version)
    .addHelpText('afterAll', '\nEvery flag can also be set as LEASEHOLD_<FLAG>.')
    .configureOutput({
      outputError: (text, write) =>
        write(`${printable(withoutStoreUrls(text.trim().replaceAll('\n', ' ')))}\n`),
    })
    .hook('preAction', (_program, command) => applyEnvironment(command, process.env));

  registerRun(program);
  registerStatus(program);
  registerRevoke(program);
  registerDoctor(program);
  registerSidecar(program);
  registerOperator(program);
  registerCleanup(program);
  registerDev(program);
  return program;
}

export async function main(argv: string[]): Promise<void> {
  const program = createProgram();
  try {
    const args = commandFirst(argv.slice(2));
    const command = program.commands.find((known) => known.name() === args[0]);
    await program.parseAsync(command ? applyEquals(command, args) : args, { from: 'user' });
  } catch (error) {
    if (!(error instanceof UsageError)) throw error;
    program.error(`error: ${error.message}`);
  }
}
