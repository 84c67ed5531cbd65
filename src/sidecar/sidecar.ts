import type { Server } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Registry } from 'prom-client';
import { Engine, type EngineOptions } from '../engine/engine.ts';
import type { Logger } from '../telemetry/logger.ts';
import { createTelemetryServer } from '../telemetry/server.ts';
import { createApiServer } from './api.ts';
import { watchAppHealth } from './app-health.ts';
import { publicCheck } from './check.ts';
import { logEvent } from './event-log.ts';
import { sidecarMetrics } from './metrics.ts';

export interface SidecarOptions {
  readonly engine: Omit<EngineOptions, 'onEvent'>;
  readonly elections: readonly string[];
  readonly appHealthUrl: URL | undefined;
  readonly registry: Registry;
  readonly log: Logger;
}

/** An engine and its two servers. The caller makes the servers listen, and then calls `start`. */
export class Sidecar {
  readonly api: Server;
  readonly telemetry: Server;
  readonly #options: SidecarOptions;
  readonly #engine: Engine;
  readonly #stop = new AbortController();

  constructor(options: SidecarOptions) {
    const { registry, log, elections } = options;
    const count = sidecarMetrics(registry, () => engine);
    const engine: Engine = new Engine({
      ...options.engine,
      onEvent: (event) => {
        count(event);
        logEvent(log, event, engine.elections.candidacies.has(event.lock));
      },
    });
    if (options.appHealthUrl) engine.setHealthy(false);
    this.#options = options;
    this.#engine = engine;
    this.api = createApiServer({ engine, firstElection: elections[0], log });
    this.telemetry = createTelemetryServer(registry, publicCheck(engine));
  }

  start(): void {
    const { elections, appHealthUrl, log } = this.#options;
    const engine = this.#engine;
    for (const name of elections) {
      if (engine.elections.candidacies.has(name)) continue;
      engine.elections.campaign(
        name,
        {},
        {
          kind: 'standing',
          persistent: true,
          receivedAt: engine.clock.now(),
          listener: () => undefined,
        },
      );
    }
    if (!appHealthUrl) return;
    const onChange = (cause: string | undefined): void => {
      if (cause === undefined) log.info('the app is healthy');
      else log.warn({ cause }, 'the app is unhealthy');
      engine.setHealthy(cause === undefined);
    };
    void watchAppHealth(appHealthUrl, onChange, this.#stop.signal);
  }

  /** Goes on serving and renewing until the app has let go of its holds, or `graceMs` has passed. */
  async drain(graceMs: number): Promise<void> {
    // A probe that fails because the app is shutting down must not shorten its grace.
    this.#stop.abort();
    await this.#engine.drain(graceMs);
    // Before the connections, whose closing would otherwise count as the app's own release.
    this.#engine.close();
    await nextTurn();
    for (const server of [this.api, this.telemetry]) server.close().closeAllConnections();
  }
}
