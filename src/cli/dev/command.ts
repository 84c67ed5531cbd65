import { type Command, InvalidArgumentError } from 'commander';
import { flag } from '../flags.ts';

function firstPort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_533) return Number(text);
  throw new InvalidArgumentError('Write a port from 1 to 65533, or 0 for any free ones.');
}

export function register(program: Command): void {
  program
    .command('dev')
    .description('Run a local control plane, the operator and three sidecars')
    // The flag isn't --port, because a Service named leasehold makes Kubernetes set LEASEHOLD_PORT.
    .addOption(
      flag(
        '--first-port <port>',
        'the sidecars listen on this and the next two',
        firstPort,
        '4040',
      ),
    )
    .action(async (flags: { firstPort: number }) => {
      const { runPlayground } = await import('./playground.ts');
      await runPlayground(flags.firstPort);
    });
}
