import type { Engine } from '../engine/engine.ts';
import type { Peers } from '../engine/peers.ts';
import { SigningKey, isSignedBy } from '../peers/signatures.ts';

/** Lets an engine talk to the others of its process, as if each were on a node of its own. */
export function peersInMemory(
  address: string,
  engineAt: (address: string) => Engine | undefined,
): Peers {
  const key = new SigningKey();
  return {
    self: { address, key: key.publicKey, node: address },
    boundAt: undefined,
    sign: (text) => key.sign(text),
    verify: isSignedBy,
    send: (to, message) => Promise.resolve().then(() => engineAt(to)?.receive(message)),
  };
}
