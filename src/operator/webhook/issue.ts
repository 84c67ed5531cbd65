import { KeyObject } from 'node:crypto';
import { isIP } from 'node:net';
import type { KeyPair } from './server.ts';

/** Allows for an API server whose clock is behind. */
const BACKDATE_MS = 3_600_000;

/** A self-signed serving certificate for `hosts`, which is its own authority. */
export async function issueCertificate(
  hosts: readonly string[],
  nowMs: number,
  lifeMs: number,
): Promise<KeyPair> {
  // These are needed only once in months, so they load here. The library needs the polyfill first.
  await import('reflect-metadata');
  const x509 = await import('@peculiar/x509');
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
  const keys = await crypto.subtle.generateKey(algorithm, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    // The name is unique, because two certificates are trusted during a renewal, and a client looks
    // one up by its name.
    name: `CN=leasehold-webhook-${nowMs}`,
    notBefore: new Date(nowMs - BACKDATE_MS),
    notAfter: new Date(nowMs + lifeMs),
    signingAlgorithm: algorithm,
    keys,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(
        x509.KeyUsageFlags.digitalSignature | x509.KeyUsageFlags.keyCertSign,
        true,
      ),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(
        hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value })),
      ),
    ],
  });
  return {
    cert: `${certificate.toString('pem')}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString(),
  };
}
