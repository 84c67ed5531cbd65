import { unescape } from 'node:querystring';

const DEFAULT_PORT: Readonly<Record<string, number>> = { 'http:': 80, 'https:': 443 };
const SOCKS_PORT = 1080;

/** A URL's host as sockets and certificates spell it: an IPv6 address has no brackets. */
export function hostOf(url: URL): string {
  return url.hostname.replaceAll(/^\[|\]$/g, '');
}

export function portOf(url: URL): number {
  return Number(url.port || (DEFAULT_PORT[url.protocol] ?? SOCKS_PORT));
}

export function basicAuthorization(username: string, password: string): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
}

/** The header value for the user and password inside a URL, if it has them. */
export function authorizationIn({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return basicAuthorization(unescape(username), unescape(password));
}
