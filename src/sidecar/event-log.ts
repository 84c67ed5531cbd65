import type { EngineEvent } from '../engine/context.ts';
import type { Logger } from '../telemetry/logger.ts';

/** Ordinary grants and releases can come by the thousand a second, so only a leader's are `info`. */
export function logEvent(log: Logger, event: EngineEvent, inElection: boolean): void {
  const { lock } = event;
  const routine = inElection ? 'info' : 'debug';
  if (event.type === 'granted') {
    log[routine]({ lock, token: event.token }, 'granted');
  } else if (event.type === 'ended' && event.reason === 'released') {
    log[routine]({ lock, token: event.token }, 'released');
  } else if (event.type === 'ended') {
    log.warn({ lock, token: event.token, reason: event.reason }, 'lost');
  } else if (event.type === 'yield') {
    log.info({ lock, reason: event.reason }, 'asked to yield');
  } else if (event.type === 'trouble') {
    log.warn({ lock, detail: event.detail }, "can't use the lock");
  }
}
