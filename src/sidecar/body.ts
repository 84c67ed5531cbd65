import type { IncomingMessage, ServerResponse } from 'node:http';
import { finished as whenRead } from 'node:stream';
import express, { type RequestHandler } from 'express';
import { LockError } from '../protocol/errors.ts';
import { LIMITS } from '../protocol/limits.ts';

const readBytes = express.raw({ type: () => true, limit: LIMITS.bodyBytes });

export function tooLarge(): LockError {
  return new LockError('too-large', `The body must be at most ${LIMITS.bodyBytes} bytes.`);
}

export function announcesTooMuch({ headers }: IncomingMessage): boolean {
  return Number(headers['content-length']) > LIMITS.bodyBytes;
}

/**
 * Keeps the connection open until the rest of the body has been read and thrown away, even if the
 * client asked to close it. One that is still sending would get a reset in place of the answer.
 */
function refuseEarly(request: IncomingMessage, response: ServerResponse): LockError {
  if (!response.shouldKeepAlive) {
    response.shouldKeepAlive = true;
    response.once('finish', () => whenRead(request, () => request.socket.destroySoon()));
  }
  return tooLarge();
}

/**
 * Reads the body into `request.body`, and refuses one as soon as it is known to be past the limit.
 * Express's reader alone would wait for its end first.
 */
export const receiveBody: RequestHandler = (request, response, next) => {
  // Most requests have no body, and the reader would wait for the end of an empty one.
  if (request.headers['content-length'] === '0') return next();
  if (announcesTooMuch(request)) throw refuseEarly(request, response);
  let finished = false;
  const finish = (error?: unknown): void => {
    if (finished) return;
    finished = true;
    next(error);
  };
  readBytes(request, response, finish);
  if (finished || request.headers['transfer-encoding'] === undefined) return;
  let bytes = 0;
  request.on('data', (chunk: Buffer) => {
    bytes += chunk.length;
    if (!finished && bytes > LIMITS.bodyBytes) finish(refuseEarly(request, response));
  });
};
