import type { KeyInfo, KeyPage } from '../protocol/keys.ts';
import type { Transport } from './transport.ts';
import type { KeysOptions } from './types.ts';

/** Asks for a page only when the last one has been used up. */
export async function* listKeys(
  transport: Transport,
  path: string,
  { pageSize, signal }: KeysOptions,
): AsyncGenerator<KeyInfo, void> {
  const query = new URLSearchParams(pageSize === undefined ? {} : { limit: String(pageSize) });
  for (;;) {
    const url = `${path}?${query.toString()}`;
    const page = await transport.call<KeyPage>('GET', url, undefined, signal);
    yield* page.keys;
    if (page.continue === undefined) return;
    query.set('continue', page.continue);
  }
}
