import type { Server } from 'node:net';
import { formatPeerAddress, isWildcard, peerAddress } from '../../peers/address.ts';
import type { PeerChannel } from '../../peers/channel.ts';
import type { Logger } from '../../telemetry/logger.ts';
import { systemClock } from '../system.ts';
import type { SidecarFlags } from './flags.ts';

/** Works out where other sidecars reach `server`, which listens by now, and tells `channel`. */
export function openChannel(
  channel: PeerChannel,
  server: Server,
  flags: SidecarFlags,
  log: Logger,
): void {
  const listening = server.address();
  const bound = typeof listening === 'string' ? undefined : (listening ?? undefined);
  const host = bound && (isWildcard(bound) ? process.env.POD_IP?.trim() : bound.address);
  const address = flags.peerAddress ?? (host ? peerAddress(host, bound.port) : undefined);
  if (address) {
    channel.open({ address, bound, node: flags.nodeName, now: systemClock.now() });
    log.debug({ address: formatPeerAddress(address) }, 'reachable by other sidecars');
  } else if (host) {
    log.warn({ host }, 'not an IP address that other sidecars can reach: set --peer-address');
  }
}
