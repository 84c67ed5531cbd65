import { readFile } from 'node:fs/promises';

/**
 * What identifies the caller, and which server certificates to trust. Certificates are PEM text.
 */
export interface Credentials {
  readonly headers: Readonly<Record<string, string | string[]>>;
  /** The cluster's CA. Without it, the machine's own certificate authorities are trusted. */
  readonly ca?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
}

/** How to reach one server. */
export interface Route {
  readonly server: URL;
  readonly tlsServerName?: string | undefined;
  readonly skipTlsVerify?: boolean | undefined;
  /** An HTTP, HTTPS or SOCKS5 proxy that carries every connection. */
  readonly proxy?: URL | undefined;
}

/** How to reach one cluster, and as whom. */
export interface Connection extends Route {
  /** The context's namespace, or the pod's. */
  readonly namespace?: string | undefined;
  /** Reads files or runs a plugin. `refused` says that the last result got a 401. */
  loadCredentials(refused: boolean): Promise<Credentials>;
}

/** The cluster can't be found or its configuration can't be used. The message says what to fix. */
export class ConfigError extends Error {}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return messageOf(error.errors[0]);
  return (error instanceof Error ? error.message : String(error)).trim().split('\n')[0] ?? '';
}

export async function bearerFrom(tokenFile: string): Promise<string> {
  return `Bearer ${(await readFile(tokenFile, 'utf8')).trim()}`;
}

/**
 * How often credentials are reloaded. That is soon enough, because the kubelet replaces a token
 * while it has at least two minutes left.
 */
const RELOAD_AFTER_MS = 30_000;

/** Keeps credentials at hand, so that a call waits for a file or a plugin only when it must. */
export class CredentialCache {
  readonly #connection: Connection;
  #current: Credentials | undefined;
  #loadedAt = 0;
  #refused = false;
  #loading: Promise<Credentials> | undefined;
  #unreported: Promise<Credentials> | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /**
   * Loads the credentials ahead of the first call. A failure is kept for that call, so that the
   * user isn't prompted twice.
   */
  async preload(): Promise<void> {
    const loading = this.load();
    try {
      await loading;
    } catch {
      this.#unreported = loading;
    }
  }

  /** The credentials at hand, if any. Old ones are returned while new ones load. */
  peek(): Credentials | undefined {
    if (this.#current && performance.now() - this.#loadedAt > RELOAD_AFTER_MS) {
      this.#loadedAt = performance.now();
      // A failure is ignored here. If the old credentials expire, the 401 leads to another load,
      // whose error is reported.
      this.load().catch(() => {});
    }
    return this.#current;
  }

  load(): Promise<Credentials> {
    const failed = this.#unreported;
    this.#unreported = undefined;
    if (failed) return failed;
    this.#loading ??= this.#connection
      .loadCredentials(this.#refused)
      .then((credentials) => {
        this.#current = credentials;
        this.#loadedAt = performance.now();
        this.#refused = false;
        return credentials;
      })
      .finally(() => (this.#loading = undefined));
    return this.#loading;
  }

  /** Makes the next call load afresh, unless that has happened since `used` was handed out. */
  discard(used: Credentials, refused: boolean): void {
    if (this.#current !== used) return;
    this.#current = undefined;
    this.#refused = refused;
  }
}
