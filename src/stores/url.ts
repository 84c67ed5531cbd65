import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';

/** Its message continues "The URL ...", and quotes nothing that could be a password. */
export class InvalidStoreUrl extends Error {}

export interface StoreUrl {
  readonly name: string;
  readonly kind: 'redis' | 'postgres';
  readonly host: string;
  readonly port: number;
  readonly database: string;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly tls: ConnectionOptions | undefined;
  /** PostgreSQL: the most connections for calls. */
  readonly poolSize: number;
  /** PostgreSQL: settings for each session, such as `-c search_path=locks`. */
  readonly options: string | undefined;
}

const TLS_PARAMETERS = ['sslmode', 'sslrootcert', 'sslcert', 'sslkey'];

const KINDS = {
  redis: { port: 6379, parameters: TLS_PARAMETERS },
  postgres: { port: 5432, parameters: [...TLS_PARAMETERS, 'user', 'password', 'options', 'pool'] },
} as const;

const SCHEMES = new Map<string, StoreUrl['kind']>([
  ['redis:', 'redis'],
  ['rediss:', 'redis'],
  ['postgres:', 'postgres'],
  ['postgresql:', 'postgres'],
]);

/** Every pod has a pool, and PostgreSQL allows 100 connections by default. */
const POOL_SIZE = { default: 8, max: 64 } as const;

const ENCODE = 'Percent-encode any of / ? # @ % and white space in the password.';

function decoded(text: string): string | undefined {
  try {
    return decodeURIComponent(text) || undefined;
  } catch {
    throw new InvalidStoreUrl(`has a bad percent escape. ${ENCODE}`);
  }
}

/** An injected sidecar mounts no files, so PEM may also stand in the URL, as `base64:...`. */
function pem(query: URLSearchParams, parameter: string): Buffer | undefined {
  const value = query.get(parameter);
  if (!value || value === 'system') return undefined;
  let bytes: Buffer;
  try {
    bytes = value.startsWith('base64:')
      ? Buffer.from(value.slice('base64:'.length).replaceAll(' ', '+'), 'base64')
      : readFileSync(value);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new InvalidStoreUrl(`names a file as ${parameter} that can't be read (${code}).`);
  }
  if (!bytes.includes('-----BEGIN ')) throw new InvalidStoreUrl(`has no PEM as ${parameter}.`);
  return bytes;
}

/** The modes mean what they do to libpq. */
function tlsOf(url: URL, host: string): ConnectionOptions | undefined {
  const query = url.searchParams;
  const asked = TLS_PARAMETERS.some((parameter) => query.has(parameter));
  const mode = query.get('sslmode') ?? (asked || url.protocol === 'rediss:' ? 'verify-full' : '');
  if (url.protocol === 'redis:' && asked) {
    throw new InvalidStoreUrl('has TLS parameters, so it must start with rediss://.');
  }
  if (mode === '' || mode === 'disable') {
    if (url.protocol === 'rediss:')
      throw new InvalidStoreUrl('must be redis:// to go without TLS.');
    return undefined;
  }
  if (!['require', 'verify-ca', 'verify-full'].includes(mode)) {
    throw new InvalidStoreUrl('must have disable, require, verify-ca or verify-full as sslmode.');
  }
  return {
    ca: pem(query, 'sslrootcert'),
    cert: pem(query, 'sslcert'),
    key: pem(query, 'sslkey'),
    rejectUnauthorized: mode !== 'require' || query.has('sslrootcert'),
    ...(isIP(host) === 0 && { servername: host }),
    ...(mode !== 'verify-full' && { checkServerIdentity: (): undefined => undefined }),
  };
}

function poolSizeOf(text: string | null): number {
  const size = text === null ? POOL_SIZE.default : Number(text);
  if (Number.isInteger(size) && size >= 1 && size <= POOL_SIZE.max) return size;
  throw new InvalidStoreUrl(`must have a number from 1 to ${POOL_SIZE.max} as pool.`);
}

export function parseStoreUrl(name: string, text: string): StoreUrl {
  const kind = SCHEMES.get(/^[a-z]+:(?=\/\/)/i.exec(text)?.[0].toLowerCase() ?? '');
  if (!kind) throw new InvalidStoreUrl('must start with redis://, rediss:// or postgres://.');
  const url = URL.parse(text);
  // After an unescaped "/" in a password, the part before it would pass for the host and port.
  if (!url || url.hash || /\s/.test(text) || `${url.pathname}${url.search}`.includes('@')) {
    throw new InvalidStoreUrl(`is not valid. ${ENCODE}`);
  }
  const host = url.hostname.replaceAll(/^\[|\]$/g, '').toLowerCase();
  if (!/^[\w.:-]+$/.test(host)) throw new InvalidStoreUrl('must name one host.');
  const { port, parameters } = KINDS[kind];
  const query = url.searchParams;
  if (query.keys().some((parameter) => !parameters.includes(parameter))) {
    throw new InvalidStoreUrl(`has an unknown parameter. It may have ${parameters.join(', ')}.`);
  }
  const user = query.get('user') ?? decoded(url.username);
  const path = decoded(url.pathname.slice(1));
  if (kind === 'redis' && !/^\d{1,5}$/.test(path ?? '0')) {
    throw new InvalidStoreUrl("must have the database's number as its path, or none.");
  }
  if (kind === 'postgres' && !user) throw new InvalidStoreUrl('must name a user.');
  return {
    name,
    kind,
    host,
    port: url.port ? Number(url.port) : port,
    database: kind === 'redis' ? String(Number(path ?? 0)) : (path ?? user ?? ''),
    user,
    password: query.get('password') ?? decoded(url.password),
    tls: tlsOf(url, host),
    poolSize: poolSizeOf(query.get('pool')),
    options: query.get('options') ?? undefined,
  };
}

/** Where the store is, without credentials. */
export function locationOf({ kind, host, port, database }: StoreUrl): string {
  return `${kind}://${host.includes(':') ? `[${host}]` : host}:${port}/${database}`;
}
