import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import tls from 'node:tls';
import type { Credentials } from './credentials.ts';

/** The machine's authorities, which kubectl trusts, and Node's, since a slim image has no others. */
export function machineAuthorities(): string[] {
  return [...new Set([...tls.getCACertificates('system'), ...tls.getCACertificates('default')])];
}

/**
 * Checks that a certificate is for `name`. OpenSSL checks IP addresses, because Node 24.17, 26.4
 * and some later releases take an IPv6 address for a host name.
 */
function checkName(name: string, certificate: tls.PeerCertificate): Error | undefined {
  if (!isIP(name)) return tls.checkServerIdentity(name, certificate);
  if (new X509Certificate(certificate.raw).checkIP(name)) return undefined;
  return new Error(
    `its certificate is for ${certificate.subjectaltname ?? 'no address'}, not ${name}`,
  );
}

/** Which authorities may have signed a server's certificate: `ca`, the machine's, or both. */
export type Trust = { readonly ca: string | undefined; readonly machine: boolean } | 'unverified';

/**
 * How many TLS contexts are cached: one each for the API server, a proxy and an OIDC issuer, and
 * one to spare for a rotation.
 */
const MAX_CONTEXTS = 4;

const contexts = new Map<string, tls.SecureContext>();

/**
 * Returns a cached TLS context. Parsing the machine's authorities blocks the process, so it must
 * not be repeated for each connection.
 */
function contextFor(trust: Trust, { cert, key }: Credentials): tls.SecureContext {
  const id = JSON.stringify([trust, cert, key]);
  const known = contexts.get(id);
  if (known) return known;
  const { ca, machine } = trust === 'unverified' ? { ca: undefined, machine: false } : trust;
  const context = tls.createSecureContext({
    ca: [...(ca ? [ca] : []), ...(machine ? machineAuthorities() : [])],
    // OpenSSL wants a chain to end in a self-signed root, but a cluster's CA may be an intermediate.
    allowPartialTrustChain: true,
    cert,
    key,
  });
  if (contexts.size >= MAX_CONTEXTS) contexts.clear();
  contexts.set(id, context);
  return context;
}

/** TLS settings that accept a server called `name`, and show it the client's certificate. */
export function tlsOptions(
  name: string,
  trust: Trust,
  credentials: Credentials,
): tls.ConnectionOptions {
  return {
    secureContext: contextFor(trust, credentials),
    rejectUnauthorized: trust !== 'unverified',
    // The name sent by SNI must not be an IP address.
    servername: isIP(name) ? '' : name,
    checkServerIdentity: (_, certificate) => checkName(name, certificate),
  };
}
