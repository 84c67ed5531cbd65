// A message travels as the body of a POST to the metrics port, and its reply as the body of a 200.
// Each body is the signed text itself, with the signature in a header.
import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Signed } from '../engine/peers.ts';

export const PEER_PATH = '/v1/peer';

export const SIGNATURE_HEADER = 'leasehold-signature';

/** A real message has under 500 bytes. */
export const MAX_MESSAGE_BYTES = 2048;

export function headersFor({ text, signature }: Signed): OutgoingHttpHeaders {
  return {
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(text),
    [SIGNATURE_HEADER]: signature,
  };
}

/** Whether the headers announce a signed body within the limit. Node reads no more than that. */
export function announcesMessage({ headers }: IncomingMessage): boolean {
  return SIGNATURE_HEADER in headers && Number(headers['content-length']) <= MAX_MESSAGE_BYTES;
}

/** Reads a body that `announcesMessage` has let through. Returns nothing if it is cut short. */
export function readMessage(incoming: IncomingMessage): Promise<Signed | undefined> {
  const signature = String(incoming.headers[SIGNATURE_HEADER]);
  let text = '';
  return new Promise((resolve) => {
    incoming
      .setEncoding('utf8')
      .on('data', (chunk: string) => (text += chunk))
      .on('end', () => resolve({ text, signature }))
      .on('close', () => resolve(undefined));
  });
}
