import { createInterface } from 'node:readline';
import { type Hold, Leasehold, LeaseholdError } from '../../../../src/client/index.ts';

const holds = new Map<string, Hold>();
const finishers = new Map<string, () => void>();
const cancellers = new Map<string, AbortController>();

const identities = (list?: readonly { identity: string }[]) => list?.map((it) => it.identity);

function describe(error: any) {
  if (error?.name === 'AbortError') return { code: 'cancelled' };
  if (!(error instanceof LeaseholdError)) return { code: 'bug', message: String(error?.stack) };
  const { code, message, reason, field, holders } = error;
  return { code, message, reason, field, holders: identities(holders) };
}

async function carryOut({ id, op, url, name, hold, ...fields }: any) {
  const say = (event: string, more?: object) => console.log(JSON.stringify({ id, event, ...more }));
  const canceller = new AbortController();
  cancellers.set(id, canceller);
  const options = { ...fields, signal: canceller.signal };

  const report = (granted: Hold & { shard?: number }) => {
    const hold = `hold-${holds.size}`;
    holds.set(hold, granted);
    const { token, key, mode, data, locks, shard } = granted;
    say('granted', { hold, token, key, mode, data, locks, shard });
    for (const [event, signal] of Object.entries({ stop: granted.signal, ended: granted.ended })) {
      const tell = () => say(event, { hold, ...describe(signal.reason) });
      if (signal.aborted) tell();
      else signal.addEventListener('abort', tell);
    }
    return hold;
  };
  const work = (granted: Hold) =>
    new Promise<void>((resolve) => finishers.set(report(granted), resolve));

  const operations: Record<string, (client: Leasehold) => unknown> = {
    acquire: async (client) => report(await client.acquire(name, options)),
    acquireAll: async (client) => report(await client.acquireAll(fields.locks, options)),
    async tryAcquire(client) {
      const granted = await client.tryAcquire(name, options);
      return granted && report(granted);
    },
    lead: (client) => client.lead(name, options, work),
    join: (client) => client.join(name, options, (shard) => work(shard as any)),
    group: (client) => client.group(name, options),
    cancel: () => cancellers.get(fields.target)!.abort(),
    remaining: () => ({ ms: holds.get(hold)!.remainingMs() }),
    setData: async () => ({ data: await holds.get(hold)!.setData(fields.patch) }),
    renew: () => holds.get(hold)!.renew(),
    release: () => holds.get(hold)!.release(),
    finish: () => finishers.get(hold)!(),
    async state(client) {
      const { holders, waiters, data } = await client.state(name, options);
      return { holders: identities(holders), waiters: identities(waiters), data };
    },
    async acquireDurable(client) {
      const { token, data, remainingMs } = await client.acquireDurable(name, options);
      return { token, data, ms: remainingMs() };
    },
    releaseDurable: (client) => client.releaseDurable(name, options),
    election: (client) => client.election(name),
  };
  try {
    const result = await operations[op]!(new Leasehold({ url }));
    // A string is the name of a hold, which has events of its own.
    if (typeof result !== 'string') say('done', result as object);
  } catch (error) {
    say('error', describe(error));
  }
}

for await (const line of createInterface({ input: process.stdin })) void carryOut(JSON.parse(line));
process.exit(0);
