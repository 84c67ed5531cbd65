import type http from 'node:http';
import type { Duplex } from 'node:stream';

/**
 * How long a handshake runs before another attempt starts beside it: three times as long as the
 * last one took, within these bounds.
 */
const HEAD_START_MS = { min: 100, first: 250, max: 500 } as const;

/**
 * The most attempts for one connection. If one of two servers is silent, all of them reach that one
 * only once in 4,000 times.
 */
const MAX_ATTEMPTS = 12;

/**
 * Extra attempts start at least this far apart, so that they add little load to a machine that is
 * merely busy.
 */
const RIVAL_SPACING_MS = 20;

/** What a request adds to its options, which the agent hands on when it needs a connection. */
export interface DialOptions {
  /** Once this returns false, the attempts to connect are given up. */
  readonly wanted?: () => boolean;
}

type Connected = (error: Error | null, socket?: Duplex) => void;

/**
 * Opens TLS connections, and races a slow handshake with another. An address often stands for
 * several API servers, and the kernel of one that has stopped still accepts connections. A request
 * is sent only on the connection that wins, so it is never sent twice.
 */
export class Dialer {
  #headStartMs: number = HEAD_START_MS.first;
  #rivalAt = -Infinity;

  /** Makes `agent`, which must connect directly and with TLS, open its connections this way. */
  serve(agent: http.Agent): void {
    const connect = agent.createConnection.bind(agent);
    agent.createConnection = (options, connected) => {
      const { wanted = (): boolean => true } = options as DialOptions;
      this.#race(() => connect(options) as Duplex, wanted, connected as Connected);
      return undefined;
    };
  }

  #race(connect: () => Duplex, wanted: () => boolean, connected: Connected): void {
    const pending = new Set<Duplex>();
    let attempts = 0;
    let timer: NodeJS.Timeout | undefined;

    const finish: Connected = (error, winner) => {
      clearTimeout(timer);
      for (const socket of pending) if (socket !== winner) socket.destroy();
      pending.clear();
      connected(error, winner);
    };
    const attempt = (): void => {
      const startedAt = performance.now();
      const socket = connect();
      attempts += 1;
      pending.add(socket);
      socket.on('error', (error) => pending.delete(socket) && pending.size === 0 && finish(error));
      socket.once('secureConnect', () => {
        const { min, max } = HEAD_START_MS;
        this.#headStartMs = Math.min(Math.max(3 * (performance.now() - startedAt), min), max);
        finish(null, socket);
      });
      timer = setTimeout(review, this.#headStartMs);
    };
    const review = (): void => {
      const now = performance.now();
      if (!wanted()) {
        finish(new Error('the call was given up'));
      } else if (attempts >= MAX_ATTEMPTS || now - this.#rivalAt < RIVAL_SPACING_MS) {
        timer = setTimeout(review, RIVAL_SPACING_MS * (1 + Math.random()));
      } else {
        this.#rivalAt = now;
        attempt();
      }
    };
    attempt();
  }
}
