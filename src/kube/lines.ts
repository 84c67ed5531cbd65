import { StringDecoder } from 'node:string_decoder';

/**
 * The longest line that is accepted, which is several times the largest object that etcd stores.
 */
const MAX_LINE_LENGTH = 16 * 1024 * 1024;

/** Cuts a stream of bytes into lines, wherever its chunks end, inside a character too. */
export class LineSplitter {
  readonly #decoder = new StringDecoder('utf8');
  #rest = '';

  /** Returns the lines that `chunk` completes, without empty ones. Throws on an endless line. */
  push(chunk: Buffer): string[] {
    const lines = this.#decoder.write(chunk).split('\n');
    lines[0] = this.#rest + lines[0];
    this.#rest = lines.pop() ?? '';
    if (this.#rest.length > MAX_LINE_LENGTH) throw new RangeError('a line is longer than 16 MiB');
    return lines.filter((line) => line !== '');
  }
}
