import { startPostgres, startRedis } from '../support/store-servers.ts';

/** Where a lock's record is kept, with the spec and the key that put it there. */
export const PLACES = [
  { name: 'lease', title: 'a lock on its Lease', spec: {}, key: undefined },
  { name: 'leases', title: 'a key on Leases', spec: { keys: { store: 'kubernetes' } }, key: 'ü/1' },
  { name: 'redis', title: 'a key on Redis', spec: { keys: { store: 'redis' } }, key: 'ü/1' },
  {
    name: 'postgres',
    title: 'a key on PostgreSQL',
    spec: { keys: { store: 'postgres' } },
    key: 'ü/1',
  },
];

export type Place = (typeof PLACES)[number];

/** Starts an empty Redis and an empty PostgreSQL, and gives the flags that name them. */
export async function startStores() {
  const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
  return [`--store=redis=${redis.url}`, `--store=postgres=${postgres.url}`];
}
