// One app of the lost-update test: under the lock it reads the shared set, sleeps, and writes the
// set back with one more element. It writes even if its hold has ended, as an app would that was
// paused just after its last look at the clock.
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { type IncomingMessage, type RequestOptions, request } from 'node:http';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { type AppSettings, type Report, monotonicMs } from './reports.ts';

const WORK_MS = 100;
const RETRY_MS = 100;

const { pod, sidecarSocket, storeSocket, lock, key }: AppSettings = JSON.parse(process.argv[2]!);

function report(line: Report) {
  writeSync(1, `${JSON.stringify(line)}\n`);
}

async function post(options: RequestOptions, body: object): Promise<IncomingMessage> {
  const outgoing = request({ ...options, method: 'POST', agent: false }).on('error', () => {});
  const [response] = await once(outgoing.end(JSON.stringify(body)), 'response');
  return response.on('error', () => {});
}

async function callStore(path: string, body: object): Promise<any> {
  return json(await post({ socketPath: storeSocket, path }, body));
}

/** Resolves to the token once the lock is granted, and goes on reporting its windows. */
function granted(stream: IncomingMessage, sentAt: number) {
  return new Promise<string>((resolve, reject) => {
    const lines = createInterface({ input: stream }).on('error', reject).on('close', reject);
    lines.on('line', (line) => {
      const { event, token, validUntilMs } = JSON.parse(line);
      if (event !== 'granted' && event !== 'renewed') return;
      report({ event, token, at: monotonicMs(), until: sentAt + validUntilMs });
      resolve(token);
    });
  });
}

async function addOne() {
  const sentAt = monotonicMs();
  const path = `/v1/locks/${lock}/hold`;
  const stream = await post({ socketPath: sidecarSocket, path }, { key });
  const token = await granted(stream, sentAt);
  try {
    const sets: Record<string, string[]> = await callStore('/read', { pod, token });
    await sleep(WORK_MS);
    const element = `${pod}/${token}`;
    for (const set of Object.values(sets)) set.push(element);
    await callStore('/write', { pod, token, element, sets });
  } finally {
    report({ event: 'done', token, at: monotonicMs() });
    stream.destroy();
  }
}

for (;;) await addOne().catch(() => sleep(RETRY_MS));
