import { EventEmitter, once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { onCleanUp, temporaryDirectory } from '../support/index.ts';

export interface Tally {
  acknowledged: number;
  /** Acknowledged, and missing from the final set. */
  lost: number;
  /** Refused for their token. */
  rejected: number;
}

class SharedSet {
  elements: string[] = [];
  readonly #checksTokens: boolean;
  readonly #acknowledged: string[] = [];
  #rejected = 0;
  #highest = 0n;

  constructor(checksTokens: boolean) {
    this.#checksTokens = checksTokens;
  }

  /** A read raises the mark too, or an old holder could write between a new one's read and write. */
  read(token: bigint) {
    if (token > this.#highest) this.#highest = token;
    return this.elements;
  }

  write(token: bigint, element: string, elements: string[]) {
    if (this.#checksTokens && token < this.#highest) {
      this.#rejected += 1;
      return;
    }
    this.elements = elements;
    this.#acknowledged.push(element);
  }

  tally(): Tally {
    const present = new Set(this.elements);
    const lost = this.#acknowledged.filter((element) => !present.has(element)).length;
    return { acknowledged: this.#acknowledged.length, lost, rejected: this.#rejected };
  }
}

/**
 * The resource that the lock protects. Every call goes to two sets, of which one checks tokens, so
 * that both counts come from the same history. Its events precede the answer.
 */
export class Store extends EventEmitter<Record<'read' | 'write', [pod: number, token: bigint]>> {
  readonly socket = join(temporaryDirectory(), 'store.sock');
  readonly fenced = new SharedSet(true);
  readonly unfenced = new SharedSet(false);

  async listen() {
    const server = createServer((request, response) => {
      json(request).then(
        (body) => response.end(JSON.stringify(this.#answer(request.url!, body))),
        () => response.destroy(),
      );
    });
    await once(server.listen(this.socket), 'listening');
    onCleanUp(() => server.close().closeAllConnections());
  }

  #answer(path: string, { pod, token: text, element, sets }: any) {
    const token = BigInt(text);
    if (path === '/read') {
      this.emit('read', pod, token);
      return { fenced: this.fenced.read(token), unfenced: this.unfenced.read(token) };
    }
    this.fenced.write(token, element, sets.fenced);
    this.unfenced.write(token, element, sets.unfenced);
    this.emit('write', pod, token);
    return {};
  }
}
