import { hash, randomUUID } from 'node:crypto';
import { type RedisClientType, createClient } from '@redis/client';
import {
  type Driver,
  type Finding,
  type Guard,
  type KeyCall,
  type KeyReply,
  type Listener,
  type ListenerEvents,
  NewerFormat,
  type SpaceRow,
  within,
} from './driver.ts';
import { KEY_SCRIPT, SPACE_SCRIPT } from './redis-scripts.ts';
import type { StoreUrl } from './url.ts';

type Client = RedisClientType<{}, {}, {}, 2>;

interface Connection {
  readonly client: Client;
  readonly ready: Promise<unknown>;
  readonly close: () => void;
}

const SCRIPTS = {
  space: { text: SPACE_SCRIPT, sha: hash('sha1', SPACE_SCRIPT) },
  key: { text: KEY_SCRIPT, sha: hash('sha1', KEY_SCRIPT) },
} as const;

const REFUSALS = /^(WRONGPASS|NOAUTH|NOPERM|UNSUPPORTED|MOVED|ERR (AUTH|DB index|ACL failure))/;

function spaceKey(space: string): string {
  return `leasehold:{${space}}`;
}

function risksOf(info: ReadonlyMap<string, string>): Finding[] {
  const risks: Finding[] = [];
  const policy = info.get('maxmemory_policy') ?? 'noeviction';
  if (policy !== 'noeviction') {
    // Held keys have an expiry, so the volatile policies drop them too.
    const limited = info.get('maxmemory') !== '0';
    risks.push({
      level: limited ? 'error' : 'warning',
      detail:
        `has the eviction policy ${policy}, which ${limited ? 'can' : 'with a maxmemory could'} ` +
        'drop a held key, and so grant it twice. Set maxmemory-policy to noeviction.',
    });
  }
  if (info.get('role') !== 'master') {
    risks.push({ level: 'error', detail: 'is a replica. Give the address of the primary.' });
  }
  if (info.get('cluster_enabled') === '1') {
    risks.push({ level: 'error', detail: 'is in cluster mode. Give it a single primary.' });
  }
  return risks;
}

/** Redis or Valkey. Calls share one connection, on which the client pipelines them. */
export class RedisDriver implements Driver {
  readonly #url: StoreUrl;
  #connection: Connection | undefined;
  #closed = false;

  constructor(url: StoreUrl) {
    this.#url = url;
  }

  identify(space: string, newId: string, timeoutMs: number): Promise<SpaceRow> {
    return this.#space(space, [newId], timeoutMs);
  }

  activate({ space, id, run, pin }: Guard, floor: string, timeoutMs: number): Promise<SpaceRow> {
    return this.#space(space, [randomUUID(), id, run, pin, floor], timeoutMs);
  }

  call(call: KeyCall, timeoutMs: number): Promise<KeyReply> {
    const { verb, guard, key, version, document, keepMs, channel } = call;
    const space = spaceKey(guard.space);
    const values = [verb, guard.id, guard.run, guard.pin, version, document, `${keepMs}`, channel];
    return this.#evaluate('key', ['2', space, `${space}:${key}`, ...values], timeoutMs);
  }

  listener({ onMessage, onError }: ListenerEvents): Listener {
    const { client, ready, close } = this.#connect(onError);
    const hear = (message: string, channel: string): void => onMessage(channel, message);
    return {
      connect: () => ready,
      subscribe: (channel) => client.subscribe(channel, hear),
      unsubscribe: (channel) => client.unsubscribe(channel),
      ping: () => client.sendCommand(['PING']),
      close,
    };
  }

  async inspect(timeoutMs: number): Promise<{ product: string; risks: Finding[] }> {
    const text = await this.#use(timeoutMs, (client) => client.sendCommand<string>(['INFO']));
    const fields = text.matchAll(/^(\w+):(.*)$/gm);
    const info = new Map(fields.map(([, name = '', value = '']) => [name, value]));
    const valkey = info.get('valkey_version');
    const product = valkey ? `Valkey ${valkey}` : `Redis ${info.get('redis_version')}`;
    return { product, risks: risksOf(info) };
  }

  isRefusal(error: unknown): boolean {
    return error instanceof Error && REFUSALS.test(error.message);
  }

  close(): void {
    this.#closed = true;
    this.#connection?.close();
  }

  async #space(space: string, values: string[], timeoutMs: number): Promise<SpaceRow> {
    type Reply = [id: string, run: string, pin: string, pinRun: string];
    const input = ['1', spaceKey(space), ...values];
    const [id, run, pin, pinRun] = await this.#evaluate<Reply>('space', input, timeoutMs);
    return { id, run, pin, pinRun };
  }

  #evaluate<T>(script: keyof typeof SCRIPTS, input: string[], timeoutMs: number): Promise<T> {
    const { sha, text } = SCRIPTS[script];
    return this.#use(timeoutMs, async (client) => {
      try {
        return await client.sendCommand<T>(['EVALSHA', sha, ...input]);
      } catch (error) {
        if (!(error instanceof Error && error.message.startsWith('NOSCRIPT'))) throw error;
        return client.sendCommand<T>(['EVAL', text, ...input]);
      }
    });
  }

  /** Any failure ends the connection: it may be dead, or lead to a primary that was demoted. */
  async #use<T>(timeoutMs: number, work: (client: Client) => Promise<T>): Promise<T> {
    if (this.#closed) throw new Error('it is closed');
    if (!this.#connection?.client.isOpen) {
      this.#connection?.close();
      this.#connection = this.#connect(() => undefined);
    }
    const connection = this.#connection;
    const { client, ready } = connection;
    try {
      return await within(
        timeoutMs,
        client.isReady ? work(client) : ready.then(() => work(client)),
      );
    } catch (error) {
      const format = error instanceof Error && /^FORMAT (\S+)/.exec(error.message)?.[1];
      if (format) throw new NewerFormat(format);
      if (this.#connection === connection) this.#connection = undefined;
      connection.close();
      throw error;
    }
  }

  #connect(onError: (error: unknown) => void): Connection {
    const { host, port, tls, user, password, database } = this.#url;
    const stop = new AbortController();
    const socket = { host, port, reconnectStrategy: false, signal: stop.signal } as const;
    const client: Client = createClient({
      RESP: 2,
      socket: tls ? { ...tls, ...socket, tls: true } : socket,
      ...(user !== undefined && { username: user }),
      ...(password !== undefined && { password }),
      database: Number(database),
      disableClientInfo: true,
      maintNotifications: 'disabled',
      commandOptions: { timeout: 0 },
    });
    client.on('error', onError);
    const ready = client.connect();
    ready.catch(() => undefined);
    const close = (): void => {
      if (client.isOpen) client.destroy();
      // The client leaves a socket alone that is still connecting.
      if (!client.isReady) stop.abort();
    };
    return { client, ready, close };
  }
}
