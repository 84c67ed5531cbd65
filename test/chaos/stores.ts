import { Command } from 'commander';
import { duration } from '../../src/cli/flags.ts';
import { KINDS, START, startRelay } from '../integration/stores/servers.ts';
import { runCheck } from '../support/command.ts';
import { eventually } from '../support/eventually.ts';
import { runChaos } from './chaos.ts';

const { duration: durationMs = 30_000 } = new Command('npm run chaos:stores --')
  .description('The lost-update test on a key in Redis, and on one in PostgreSQL')
  .option('--duration <duration>', 'for how long each suffers faults (default: 30s)', duration)
  .parse()
  .opts();

await runCheck(async ({ cluster }) => {
  let passed = true;
  for (const kind of KINDS) {
    const server = await START[kind]();
    const relay = await startRelay(server.url);
    const emptyings: Promise<unknown>[] = [];
    let partitions = 0;
    const result = await runChaos({
      namespace: await cluster.namespace(),
      durationMs,
      spec: { keys: { store: kind } },
      key: 'order/42',
      sidecarArgs: [`--store=${kind}=${relay.url}`],
      // While one pod is cut off from the cluster, the store loses its data or its connections.
      partition() {
        if (partitions++ % 2 === 0) emptyings.push(eventually<unknown>(() => server.empty()));
        else relay.drop();
        return () => {};
      },
    });
    await Promise.all(emptyings);
    const { grants, violations, fenced, unfenced } = result;
    console.log(`${kind}, emptied ${emptyings.length} times: ${grants} grants`, violations);
    console.table({ 'tokens checked': fenced, 'tokens ignored': unfenced });
    passed &&= fenced.lost === 0 && violations.length === 0;
  }
  return passed;
});
