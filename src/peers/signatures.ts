import { type KeyObject, createPublicKey, generateKeyPairSync, sign, verify } from 'node:crypto';
import type { Signed } from '../engine/peers.ts';

/** An Ed25519 key that never leaves the process. Keys and signatures are written in base64url. */
export class SigningKey {
  readonly publicKey: string;
  readonly #privateKey: KeyObject;

  constructor() {
    const { publicKey, privateKey } = generateKeyPairSync('ed25519');
    // The last 32 bytes of this encoding are the key itself.
    const encoded = publicKey.export({ type: 'spki', format: 'der' });
    this.publicKey = encoded.subarray(-32).toString('base64url');
    this.#privateKey = privateKey;
  }

  sign(text: string): string {
    return sign(null, Buffer.from(text), this.#privateKey).toString('base64url');
  }
}

export function isSignedBy(publicKey: string, { text, signature }: Signed): boolean {
  try {
    const jwk = { kty: 'OKP', crv: 'Ed25519', x: publicKey };
    const key = createPublicKey({ key: jwk, format: 'jwk' });
    return verify(null, Buffer.from(text), key, Buffer.from(signature, 'base64url'));
  } catch {
    // The key came from a Lease, and may be anything.
    return false;
  }
}
