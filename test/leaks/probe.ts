// Loaded into a sidecar with --import. On SIGUSR2 it collects garbage, and logs what is left.
import { subscribe } from 'node:diagnostics_channel';
import type { Agent, ClientRequest } from 'node:http';
import { Socket } from 'node:net';
import { queryObjects } from 'node:v8';

const pools = new Set<Agent['freeSockets']>();
let watches = 0;
subscribe('http.client.request.created', (message) => {
  const { request } = message as { request: ClientRequest & { agent: Agent } };
  pools.add(request.agent.freeSockets);
  if (!request.path.includes('watch=true')) return;
  watches += 1;
  request.once('close', () => (watches -= 1));
});

const Timeout = setTimeout(() => {}).constructor;

process.on('SIGUSR2', () => {
  // Objects on the heap, since Node's own list of resources leaves out the unreferenced ones.
  const timeouts = queryObjects(Timeout, { format: 'summary' });
  const running = timeouts.filter((summary) => summary.includes('_destroyed: false')).length;
  const sockets = queryObjects(Socket, { format: 'count' });
  const heapBytes = process.memoryUsage().heapUsed;
  // Idle connections to the API server, each with a timer, are kept on purpose.
  const pooled = [...pools].flatMap((pool) => Object.values(pool).flat()).length;
  const census = {
    heapBytes,
    sockets: sockets - pooled,
    timers: running - pooled,
    watches,
    pooled,
  };
  console.log(JSON.stringify({ census }));
});
