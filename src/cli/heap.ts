import { setFlagsFromString } from 'node:v8';

/**
 * Under load V8 grows its young generation by about 100 MiB, which here buys no speed. Call it
 * after the imports: Node's own modules load more slowly once a flag has changed.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
}
