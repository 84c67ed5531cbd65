import { type EventStream, type Sidecar, eventually, freshNamespace } from '../support/index.ts';
import type { Build } from './builds.ts';
import { fieldsOf } from './differences.ts';

/** These differ from run to run, or are prose for people, so only their types are compared. */
const VARYING = /\.(id|token|\w+Ms|\w+Time|detail|title|recorded)$/;

/**
 * Calls every route of a build's sidecar as an app would, and provokes the errors and the events.
 * Each answer must fit the release's OpenAPI document. Gives one line for each fact of an answer.
 */
export async function tourApi(build: Build, release: Build) {
  const ns = await freshNamespace();
  const start = (identity: string, ...args: string[]) =>
    build.startSidecar({ in: ns, identity, args }, release);
  const [a, b, strict] = await Promise.all([
    start('a', '--election=classic'),
    start('b'),
    start('strict', '--require-declared'),
    build.startOperator({ in: ns }),
  ]);
  await ns.declareLock('accounts', { keys: {}, maxHoldSeconds: 3600 });
  await ns.declareLock('frozen', { suspend: true });
  await ns.declareLock('brief', {
    maxHoldSeconds: 1,
    yieldGraceSeconds: 1,
    leaseDurationSeconds: 6,
  });

  const facts: string[] = [];
  const routes = new Set<string>();
  const note = (step: string, body: unknown) =>
    facts.push(...fieldsOf(body, `${step}: body`, (path) => !VARYING.test(path)));

  /** `route` is as the OpenAPI document writes it, and `target` fills in its name or id. */
  const call = async (
    step: string,
    on: Sidecar,
    route: string,
    target = '',
    body?: unknown,
    headers = {},
  ) => {
    const [method, path] = route.replace(/\{\w+\}/, target).split(' ');
    const answer = await on.api.request(method!, path!, body, { headers });
    routes.add(route);
    facts.push(`${step}: status ${answer.status}`);
    for (const name of ['content-type', 'cache-control'] as const) {
      if (answer.headers[name]) facts.push(`${step}: ${name} is ${answer.headers[name]}`);
    }
    if (route !== 'GET /openapi.json') note(step, answer.body);
    return answer.body;
  };
  const open = (on: Sidecar, route: string, target: string, body?: unknown) => {
    routes.add(route);
    return on.api.stream(route.split(' ')[1]!.replace(/\{\w+\}/, target), body);
  };
  const hear = async (step: string, stream: EventStream, name: string) => {
    const event = await stream.next(name);
    note(`${step} ${name}`, event);
    return event;
  };
  const ACQUIRE = 'POST /v1/locks/{name}/acquire';
  const HOLD = 'POST /v1/locks/{name}/hold';

  const quiet = await open(b, 'GET /v1/locks/{name}/events', 'frozen');
  await hear('watch', quiet, 'state');
  const long = await open(strict, HOLD, 'accounts', { key: 'long' });

  const request = { ttlSeconds: 600, requestId: 'r', owner: 'o', priority: 3, value: 'v' };
  const { id, token } = await call('acquire', a, ACQUIRE, 'report', request);
  const repeated = await call('repeat', a, ACQUIRE, 'report', request);
  facts.push(`a repeated requestId gives the same hold: ${repeated.id === id}`);
  const inner = await call('re-enter', a, ACQUIRE, 'report', { owner: 'o' });
  facts.push(`the same owner gets the same token: ${inner.token === token}`);
  await call('leave', a, 'DELETE /v1/holds/{id}', inner.id);
  await call('write', a, 'PATCH /v1/holds/{id}/data', id, { page: '7', error: null });
  await call('renew', a, 'POST /v1/holds/{id}/renew', id);
  await call('read', a, 'GET /v1/holds/{id}', id);
  await call('busy', b, ACQUIRE, 'report');
  await hear('impatient', await open(b, HOLD, 'report', { waitSeconds: 2 }), 'timeout');
  const waiter = await open(b, HOLD, 'report', { value: 'next' });
  await hear('waiter', waiter, 'waiting');
  await eventually(async () => {
    const { waiters } = (await a.api.get('/v1/locks/report')).body;
    return waiters.length === 1 && waiters[0].value === 'next';
  });
  await call('state', a, 'GET /v1/locks/{name}', 'report');
  await call('release', a, 'DELETE /v1/holds/{id}', id);
  const granted = await hear('waiter', waiter, 'granted');
  await call('list', b, 'GET /v1/holds');
  await call('release a stream', b, 'DELETE /v1/holds/{id}', granted.id);
  await hear('waiter', waiter, 'released');

  const locks = [
    { name: 'accounts', key: 'alice' },
    { name: 'rates', mode: 'shared' },
  ];
  await call('set', a, 'POST /v1/lock-sets/acquire', '', { locks });
  await call('key', b, 'GET /v1/locks/{name}', 'accounts?key=alice');
  await hear(
    'set',
    await open(b, 'POST /v1/lock-sets/hold', '', { locks: locks.slice(1) }),
    'granted',
  );

  const campaign = await open(a, 'POST /v1/elections/{name}/campaign', 'web', { value: 'a:80' });
  await hear('campaign', campaign, 'granted');
  await call('leader', a, 'GET /v1/elections/{name}', 'web');
  await call('check the leader', a, 'GET /v1/elections/{name}/check', 'web');
  await eventually(async () => (await b.api.get('/v1/elections/web')).body.leader === 'a');
  await call('check a follower', b, 'GET /v1/elections/{name}/check', 'web');
  await eventually(async () => (await a.api.get('/v1/elections/classic')).body.isLeader);
  await call('classic', a, 'GET /');
  await b.api.put('/v1/elections/solo', { value: 'b:80' });
  await eventually(async () => (await b.api.get('/v1/elections/solo')).body.isLeader);
  await call('join', b, 'PUT /v1/elections/{name}', 'solo', { value: 'b:80' });
  await call('resign', b, 'DELETE /v1/elections/{name}', 'solo');
  await call('document', a, 'GET /openapi.json');

  await call('unknown field', a, ACQUIRE, 'report', { noSuchField: 1 });
  await call('browser', a, ACQUIRE, 'report', {}, { origin: 'http://localhost' });
  await call('no route', a, 'GET /v1/nothing');
  await call('wrong method', a, 'PUT /v1/holds');
  await call('undeclared', strict, ACQUIRE, 'report');
  await call('suspended', a, ACQUIRE, 'frozen');
  await call('unknown hold', a, 'GET /v1/holds/{id}', 'nothing');
  await call('huge', a, ACQUIRE, 'report', { value: 'x'.repeat(70_000) });
  const metadata = { name: 'garbled', annotations: { 'leasehold.dev/state': '{' } };
  await ns.create('leases', { metadata });
  await call('unreadable', a, ACQUIRE, 'garbled');

  const brief = await open(b, HOLD, 'brief');
  await hear('too long', brief, 'yield');
  await hear('too long', brief, 'lost');
  await hear('long', long, 'renewed');
  await hear('watch', quiet, 'ping');
  return { facts, routes };
}
