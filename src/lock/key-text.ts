// A key's record is found by the key's hash. Its text is stored only so that people can see it.
import type { Policy } from '../protocol/wire.ts';
import type { LockDocument } from './document.ts';

/** The key as a JSON string, so that an empty key, or one with a line break, is plain to see. */
export const KEY_ANNOTATION = 'leasehold.dev/key';

/**
 * Returns a key's document with or without the key's text, as the lock's policy asks. A writer that
 * knows the key only by its hash passes no `key`, and so can only take the text out.
 */
export function withKeyText(document: LockDocument, policy: Policy, key?: string): LockDocument {
  const stored = document.annotations[KEY_ANNOTATION];
  const known = key === undefined ? stored : JSON.stringify(key);
  const text = policy.hideKeyText ? undefined : known;
  if (text === stored) return document;
  const annotations = { ...document.annotations };
  if (text === undefined) delete annotations[KEY_ANNOTATION];
  else annotations[KEY_ANNOTATION] = text;
  return { ...document, annotations };
}

/** The text that a record claims for its key. Anybody who may write the record can have set it. */
export function claimedKeyText({ annotations }: LockDocument): string | undefined {
  try {
    const text: unknown = JSON.parse(annotations[KEY_ANNOTATION] ?? 'null');
    return typeof text === 'string' && text.isWellFormed() ? text : undefined;
  } catch {
    return undefined;
  }
}
