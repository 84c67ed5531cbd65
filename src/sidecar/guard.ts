import type { IncomingHttpHeaders } from 'node:http';
import { LockError } from '../protocol/errors.ts';

/** `host` has no port. An IPv6 address may be in brackets. */
export function isLoopback(host: string): boolean {
  return /^(localhost\.?|127(\.\d{1,3}){3}|::1|\[::1\])$/i.test(host);
}

/**
 * Refuses requests from browsers, because a web page can reach localhost through a port-forward or
 * by DNS rebinding.
 */
export function refuseBrowsers({ origin, host = '' }: IncomingHttpHeaders): void {
  if (origin !== undefined) {
    throw new LockError('forbidden', 'The lock API is not for browsers: send no Origin header.');
  }
  if (!isLoopback(host.replace(/:\d*$/, ''))) {
    throw new LockError('forbidden', 'The Host header must be localhost, 127.0.0.1 or [::1].');
  }
}
