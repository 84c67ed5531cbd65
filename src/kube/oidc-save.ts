import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { visit } from 'yaml';
import { documentsIn } from './kubeconfig-file.ts';

export type Tokens = Readonly<Record<'id-token' | 'refresh-token', string>>;

const LOCK_ATTEMPTS = 40;
const LOCK_RETRY_MS = 50;

/** These keep long values on one line, and a file in JSON valid as JSON. */
const STYLE = {
  lineWidth: 0,
  defaultKeyType: 'QUOTE_DOUBLE',
  defaultStringType: 'QUOTE_DOUBLE',
  doubleQuotedAsJSON: true,
} as const;

/** Replaces the file in one step, so that a crash or a full disk can't leave half a kubeconfig. */
function replaceFile(path: string, text: string): void {
  const target = fs.realpathSync(path);
  fs.accessSync(target, fs.constants.W_OK);
  const { mode, uid, gid } = fs.statSync(target);
  const draft = `${target}.${randomUUID()}`;
  try {
    fs.writeFileSync(draft, text, { mode: mode & 0o777, flag: 'wx', flush: true });
    // Under sudo, the file must remain its owner's.
    if (process.getuid?.() === 0) fs.chownSync(draft, uid, gid);
    fs.renameSync(draft, target);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

function rewrite(path: string, spent: string | undefined, tokens: Tokens): void {
  if (!fs.statSync(path).isFile()) throw new Error('it is not a regular file');
  const documents = documentsIn(path);
  let found = false;
  for (const document of documents) {
    visit(document, {
      Map(_, map) {
        if (map.get('refresh-token') !== spent) return;
        found = true;
        for (const [key, value] of Object.entries(tokens)) map.set(key, value);
      },
    });
  }
  if (!found) throw new Error('its refresh-token has changed');
  replaceFile(path, documents.map((document) => document.toString(STYLE)).join(''));
}

/**
 * Writes `tokens` where the kubeconfig has the refresh token `spent`, under the same lock file as
 * kubectl. Many providers accept a refresh token only once, so kubectl would otherwise be signed
 * out.
 */
export async function saveTokens(
  path: string,
  spent: string | undefined,
  tokens: Tokens,
): Promise<void> {
  const lock = `${path}.lock`;
  for (let attempt = 1; ; attempt++) {
    try {
      fs.writeFileSync(lock, '', { flag: 'wx' });
      break;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EEXIST' || attempt === LOCK_ATTEMPTS)
        throw error;
      await sleep(LOCK_RETRY_MS);
    }
  }
  try {
    rewrite(path, spent, tokens);
  } finally {
    fs.rmSync(lock, { force: true });
  }
}
