import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { type ConnectionOptions, createSecureContext } from 'node:tls';
import { hostOf } from '../kube/address.ts';
import { machineAuthorities } from '../kube/trust.ts';

/** An error whose message continues "The URL ...". It quotes nothing that could be a password. */
export class InvalidStoreUrl extends Error {}

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'] as const;

export type SslMode = (typeof SSL_MODES)[number];

export interface StoreUrl {
  readonly name: string;
  readonly kind: 'redis' | 'postgres';
  readonly host: string;
  readonly port: number;
  readonly database: string;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly sslMode: SslMode;
  /** The TLS options. They are undefined when `sslMode` is `disable`. */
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

/**
 * The default is small, because every pod has a pool and PostgreSQL allows only 100 connections by
 * default.
 */
const POOL_SIZE = { default: 8, max: 64 } as const;

const ENCODE = 'Percent-encode any of / ? # @ % and white space in the password.';

function decoded(text: string): string | undefined {
  try {
    return decodeURIComponent(text) || undefined;
  } catch {
    throw new InvalidStoreUrl(`has a bad percent escape. ${ENCODE}`);
  }
}

/** As in libpq, the last of a repeated parameter counts. */
function last(query: URLSearchParams, parameter: string): string | undefined {
  return query.getAll(parameter).at(-1);
}

/** An injected sidecar mounts no files, so PEM may also stand in the URL, as `base64:...`. */
function pem(query: URLSearchParams, parameter: string): Buffer | undefined {
  const value = last(query, parameter);
  if (!value) return undefined;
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

/**
 * Without `sslmode`, libpq takes `prefer` even when it is given a certificate. Here a URL that names
 * one is verified in full, so that it never falls back to plain text.
 */
function sslModeOf({ protocol, searchParams: query }: URL): SslMode {
  const asked = TLS_PARAMETERS.some((parameter) => query.has(parameter));
  if (protocol === 'redis:') {
    if (asked) throw new InvalidStoreUrl('has TLS parameters, so it must start with rediss://.');
    return 'disable';
  }
  const isRedis = protocol === 'rediss:';
  const text = last(query, 'sslmode') ?? (asked || isRedis ? 'verify-full' : 'prefer');
  if (isRedis && text === 'disable')
    throw new InvalidStoreUrl('must be redis:// to go without TLS.');
  const modes = SSL_MODES.slice(isRedis ? SSL_MODES.indexOf('require') : 0);
  const mode = modes.find((known) => known === text);
  if (!mode) throw new InvalidStoreUrl(`must have one of ${modes.join(', ')} as sslmode.`);

  // Anybody can get a publicly signed certificate, so it proves nothing unless its name is checked.
  const root = last(query, 'sslrootcert');
  if (root === 'system' && mode !== 'verify-full') {
    throw new InvalidStoreUrl('has sslrootcert=system, so it must have sslmode=verify-full.');
  }
  if (!root && mode === 'verify-ca') {
    throw new InvalidStoreUrl(
      'has sslmode=verify-ca, so it needs sslrootcert. Or use verify-full.',
    );
  }
  return mode;
}

/**
 * The TLS options for `sslrootcert=system`. Node's bundled authorities are trusted too, because a
 * slim image has no others. There are many, so they are parsed once into a context.
 */
function trustingSystem(pair: Pick<ConnectionOptions, 'cert' | 'key'>): ConnectionOptions {
  try {
    return { secureContext: createSecureContext({ ...pair, ca: machineAuthorities() }) };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new InvalidStoreUrl(`has an sslcert or sslkey that can't be used (${code}).`);
  }
}

/** As in libpq, every mode checks the server's certificate against a root that is given. */
function tlsOf(query: URLSearchParams, mode: SslMode, host: string): ConnectionOptions | undefined {
  if (mode === 'disable') return undefined;
  const root = last(query, 'sslrootcert');
  const pair = { cert: pem(query, 'sslcert'), key: pem(query, 'sslkey') };
  return {
    ...(root === 'system' ? trustingSystem(pair) : { ...pair, ca: pem(query, 'sslrootcert') }),
    rejectUnauthorized: mode === 'verify-full' || Boolean(root),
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
  const host = hostOf(url).toLowerCase();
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
  const sslMode = sslModeOf(url);
  return {
    name,
    kind,
    host,
    port: url.port ? Number(url.port) : port,
    database: kind === 'redis' ? String(Number(path ?? 0)) : (path ?? user ?? ''),
    user,
    password: query.get('password') ?? decoded(url.password),
    sslMode,
    tls: tlsOf(query, sslMode, host),
    poolSize: poolSizeOf(query.get('pool')),
    options: query.get('options') ?? undefined,
  };
}

/** Where the store is, without credentials. */
export function locationOf({ kind, host, port, database }: StoreUrl): string {
  return `${kind}://${host.includes(':') ? `[${host}]` : host}:${port}/${database}`;
}
