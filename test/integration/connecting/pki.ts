import 'reflect-metadata';
import { KeyObject } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

export interface Issued {
  cert: string;
  key: string;
  subject: string;
  privateKey: CryptoKey;
}

async function issue(name: string, issuer: Issued | undefined, extensions: x509.Extension[]) {
  const { privateKey, publicKey } = await crypto.subtle.generateKey(ALGORITHM, true, [
    'sign',
    'verify',
  ]);
  const subject = `CN=${name}`;
  const certificate = await x509.X509CertificateGenerator.create({
    subject,
    issuer: issuer?.subject ?? subject,
    notBefore: new Date(Date.now() - 60_000),
    publicKey,
    signingKey: issuer?.privateKey ?? privateKey,
    signingAlgorithm: ALGORITHM,
    extensions,
  });
  const key = KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' }) as string;
  return { cert: `${certificate.toString('pem')}\n`, key, subject, privateKey };
}

const authority = (name: string, issuer?: Issued) =>
  issue(name, issuer, [
    new x509.BasicConstraintsExtension(true, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
  ]);

export const ROOT_CA = await authority('company-root');
/** The cluster's CA is an intermediate, as in many companies. */
export const CLUSTER_CA = await authority('cluster-ca', ROOT_CA);
export const SIBLING_CA = await authority('another-cluster-ca', ROOT_CA);

export const serverCertificate = (...names: string[]) =>
  issue('server', CLUSTER_CA, [
    new x509.SubjectAlternativeNameExtension(
      names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value })),
    ),
  ]);

export const clientCertificate = (name: string) => issue(name, CLUSTER_CA, []);
