import { type AddressInfo, BlockList, SocketAddress, isIP } from 'node:net';

/** Where a sidecar is reached. `host` is an IP address in its usual spelling, never a name. */
export interface PeerAddress {
  readonly host: string;
  readonly port: number;
}

/** No sidecar has a wildcard, link-local or multicast address. Cloud metadata services do. */
const NEVER_A_PEER = new BlockList();
NEVER_A_PEER.addSubnet('0.0.0.0', 8);
NEVER_A_PEER.addSubnet('169.254.0.0', 16);
NEVER_A_PEER.addSubnet('224.0.0.0', 4);
NEVER_A_PEER.addAddress('255.255.255.255');
NEVER_A_PEER.addAddress('::', 'ipv6');
NEVER_A_PEER.addSubnet('fe80::', 10, 'ipv6');
NEVER_A_PEER.addSubnet('ff00::', 8, 'ipv6');

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

const familyOf = (host: string): 'ipv4' | 'ipv6' => (isIP(host) === 6 ? 'ipv6' : 'ipv4');

/** Returns nothing unless `host` is an IP address that a sidecar can have. */
export function peerAddress(host: string, port: number): PeerAddress | undefined {
  const family = familyOf(host);
  if (!isIP(host) || port < 1 || port > 65_535 || NEVER_A_PEER.check(host, family))
    return undefined;
  return { host: new SocketAddress({ address: host, family }).address, port };
}

/** Parses `10.0.0.1:9404` or `[fd00::1]:9404`. */
export function parsePeerAddress(text: string): PeerAddress | undefined {
  const [, ipv6, ipv4, port] = /^(?:\[([\da-f:.]+)\]|([\d.]+)):(\d{1,5})$/i.exec(text) ?? [];
  return peerAddress(ipv6 ?? ipv4 ?? '', Number(port));
}

export function formatPeerAddress({ host, port }: PeerAddress): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** An address comes from a Lease, whose writers must not reach what a pod keeps on its loopback. */
export function mayCall(from: PeerAddress, to: PeerAddress): boolean {
  const isLoopback = ({ host }: PeerAddress): boolean => LOOPBACK.check(host, familyOf(host));
  return isLoopback(from) || !isLoopback(to);
}

export function isWildcard({ address }: AddressInfo): boolean {
  return address === '::' || address === '0.0.0.0';
}

/** Whether a server that listens on `bound` keeps every other process of its pod off `address`. */
export function occupies(bound: AddressInfo, { host, port }: PeerAddress): boolean {
  // Node's `::` takes IPv4 as well, but `0.0.0.0` leaves IPv6 free.
  const hosts = [host, '::', ...(familyOf(host) === 'ipv4' ? ['0.0.0.0'] : [])];
  return bound.port === port && hosts.includes(bound.address);
}
