import type { Server } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Engine, type EngineOptions } from '../engine/engine.ts';
import { peerRoute } from '../peers/route.ts';
import { limitConnections } from '../telemetry/connections.ts';
import type { Logger } from '../telemetry/logger.ts';
import type { BatchingRegistry } from '../telemetry/metrics.ts';
import { createTelemetryServer } from '../telemetry/server.ts';
import { type ApiOptions, createApiServer } from './api.ts';
import { watchAppHealth } from './app-health.ts';
import { publicCheck } from './check.ts';
import { logEvent, peerSilenceLog } from './event-log.ts';
import { groupMetrics } from './group-metrics.ts';
import { sidecarMetrics } from './metrics.ts';
import { witnessMetrics } from './witness-metrics.ts';

export interface SidecarOptions extends Pick<ApiOptions, 'moreRoutes'> {
  readonly engine: Omit<EngineOptions, 'onEvent'>;
  readonly elections: readonly string[];
  readonly appHealthUrl: URL | undefined;
  readonly maxRenewalsPerSecond: number;
  readonly registry: BatchingRegistry;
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
    const { registry, log, elections, maxRenewalsPerSecond, moreRoutes } = options;
    const count = sidecarMetrics(registry, () => engine);
    const countPeers = witnessMetrics(registry, () => engine);
    const countShards = groupMetrics(registry, () => engine);
    const logSilence = peerSilenceLog(log, options.engine.clock);
    const engine: Engine = new Engine({
      ...options.engine,
      onEvent: (event) => {
        registry.later(() => {
          count(event);
          countPeers(event);
          countShards(event);
        });
        logSilence(event);
        logEvent(log, event, engine.elections.candidacies.has(event.lock));
      },
    });
    if (options.appHealthUrl) {
      engine.setStarted(false);
      engine.setHealthy(false);
    }
    this.#options = options;
    this.#engine = engine;
    this.api = createApiServer({
      engine,
      firstElection: elections[0],
      moreRoutes,
      maxRenewalsPerSecond,
      log,
    });
    const routes = peerRoute(
      { receive: (message) => engine.receive(message), onAuthentic: (socket) => trust(socket) },
      publicCheck(engine),
    );
    this.telemetry = createTelemetryServer(registry, routes);
    const trust = limitConnections(this.telemetry);
  }

  start(): void {
    const { elections, appHealthUrl, log } = this.#options;
    const engine = this.#engine;
    for (const name of elections) engine.elections.stand(name);
    if (!appHealthUrl) return;
    const onChange = (cause: string | undefined): void => {
      if (cause === undefined) log.info('the app is healthy');
      else log.warn({ cause }, 'the app is unhealthy');
      engine.setHealthy(cause === undefined);
    };
    const onStarted = (hasStarted: boolean): void => engine.setStarted(hasStarted);
    void watchAppHealth(appHealthUrl, { onChange, onStarted }, this.#stop.signal);
  }

  /** Goes on serving and renewing until the app has let go of its holds, or `graceMs` has passed. */
  async drain(graceMs: number): Promise<void> {
    // A probe that fails because the app is shutting down must not shorten its grace.
    this.#stop.abort();
    await this.#engine.drain(graceMs);
    // The engine closes before the connections, whose closing would otherwise count as the app's
    // own release. It must also close before the metrics port is freed, because the next sidecar to
    // get that port assumes that this one's holds have ended.
    this.#engine.close();
    await nextTurn();
    for (const server of [this.api, this.telemetry]) server.close().closeAllConnections();
  }
}
