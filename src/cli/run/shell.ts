// Node turns arguments and variables into text, and writes only UTF-8 when it starts a program.
// Other bytes, such as those of a file name in Latin-1, reach the command through a shell.
import { isUtf8 } from 'node:buffer';
import { existsSync, readFileSync } from 'node:fs';
import type { Launch } from './orders.ts';

export const SHELL = '/bin/sh';

/**
 * The size of one piece of the script. Linux allows 128 KiB in one variable, and an escaped byte
 * takes five.
 */
const PIECE_BYTES = 24 * 1024;

const SHELL_NAME = /^[A-Za-z_]\w*$/;

/** The raw bytes of this process's arguments or variables. They are known only on Linux. */
function original(file: 'cmdline' | 'environ'): Buffer[] {
  if (!existsSync(`/proc/self/${file}`)) return [];
  const words = readFileSync(`/proc/self/${file}`, 'latin1').split('\0').slice(0, -1);
  return words.map((word) => Buffer.from(word, 'latin1'));
}

/** The raw bytes of `argv`, which must be the last of this process's own arguments. */
function argumentBytes(argv: readonly string[]): Buffer[] {
  const given = original('cmdline').slice(-argv.length);
  return argv.map((text, index) => {
    const bytes = given[index];
    return bytes?.toString() === text ? bytes : Buffer.from(text);
  });
}

/** The variables of this process that aren't UTF-8, as `NAME=VALUE`, unless `env` changes them. */
function binaryVariables(env: NodeJS.ProcessEnv): Buffer[] {
  return original('environ').filter(
    (entry) => !isUtf8(entry) && env[nameOf(entry)] === process.env[nameOf(entry)],
  );
}

function nameOf(entry: Buffer): string {
  return entry.toString().split('=', 1)[0] ?? '';
}

/** Quotes one word for a script. The result has one character for each byte. */
function quote(word: Buffer): string {
  return `'${word.toString('latin1').replaceAll("'", `'\\''`)}'`;
}

/** Escapes a script for `printf %b`, which turns it back into the same bytes. */
function escape(script: string): string {
  const octal = (byte: string): string => `\\0${byte.charCodeAt(0).toString(8).padStart(3, '0')}`;
  return script.replaceAll(/[^ -[\]-~]/g, octal);
}

/** Whether Node would change the command's arguments or variables if it started it itself. */
export function needsShell({ argv, env }: Launch): boolean {
  return !argumentBytes(argv).every((bytes) => isUtf8(bytes)) || binaryVariables(env).length > 0;
}

/**
 * A shell that replaces itself with the command, and gives it its exact arguments and variables.
 * What this returns is all UTF-8, and passes unchanged through further shells, which may drop a
 * variable with a name such as `db.host`.
 */
export function throughShell({ argv, env }: Launch): Launch {
  const entries = new Map<string, Buffer>();
  for (const [name, value] of Object.entries(env)) {
    if (value !== undefined) entries.set(name, Buffer.from(`${name}=${value}`));
  }
  for (const entry of binaryVariables(env)) entries.set(nameOf(entry), entry);

  const shellEnv: NodeJS.ProcessEnv = {};
  const exports: string[] = [];
  const oddlyNamed: string[] = [];
  for (const [name, entry] of entries) {
    if (!SHELL_NAME.test(name)) oddlyNamed.push(quote(entry));
    else if (isUtf8(entry)) shellEnv[name] = env[name];
    else exports.push(`export ${quote(entry)};`);
  }
  // env would take a program with "=" in its path for one more variable.
  const shield = argv[0]?.includes('=') ? ['nice -n 0 --'] : [];
  const setter = oddlyNamed.length > 0 ? ['/usr/bin/env --', ...oddlyNamed, ...shield] : [];
  const script = [...exports, 'exec', ...setter, ...argumentBytes(argv).map(quote)].join(' ');

  // The script travels in variables, since it may hold secrets, and anyone can read arguments.
  const names: string[] = [];
  for (let start = 0; start < script.length; start += PIECE_BYTES) {
    const name = `LEASEHOLD_SCRIPT_${names.length}`;
    shellEnv[name] = escape(script.slice(start, start + PIECE_BYTES));
    names.push(name);
  }
  const pieces = names.map((name) => `"$${name}"`).join(' ');
  const loader = `eval "unset ${names.join(' ')}; $(printf %b ${pieces})"`;
  return { argv: [SHELL, '-c', loader, 'leasehold'], env: shellEnv };
}
