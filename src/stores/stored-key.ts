import { hash } from 'node:crypto';
import type { StoredKey } from '../engine/directory.ts';
import { decode } from '../lock/codec.ts';
import type { LockDocument, StoredDocument } from '../lock/document.ts';
import { claimedKeyText } from '../lock/key-text.ts';
import { isHeldOrAwaited } from '../lock/record.ts';

export function hashOfKey(key: string): string {
  return hash('sha256', key);
}

export function isKeyHash(text: string): boolean {
  return /^[0-9a-f]{64}$/.test(text);
}

/** Returns the record's text only if it has the record's hash, so no key can pass for another. */
export function verifiedKeyText(keyHash: string, document: LockDocument): string | undefined {
  const text = claimedKeyText(document);
  return text !== undefined && hashOfKey(text) === keyHash ? text : undefined;
}

/** Returns nothing for a key that isn't in use. An unreadable one counts, as it may be held. */
export function keyInUse(keyHash: string, stored: StoredDocument): StoredKey | undefined {
  const { document, deleting, firstVersion } = stored;
  const decoded = decode(stored);
  if (decoded.kind === 'record' && !isHeldOrAwaited(decoded.record)) return undefined;
  return { keyHash, key: verifiedKeyText(keyHash, document), document, deleting, firstVersion };
}
