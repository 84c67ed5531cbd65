import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { onCleanUp } from '../support/index.ts';

/** A server that counts its connections, and the variables that name it as every kind of proxy. */
export async function startProxyTrap() {
  const trap = { connections: 0, env: {} as NodeJS.ProcessEnv };
  const server = createServer((socket) => {
    trap.connections++;
    socket.destroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onCleanUp(() => server.close());
  const { port } = server.address() as AddressInfo;
  for (const name of ['http_proxy', 'https_proxy', 'all_proxy', 'no_proxy']) {
    const value = name === 'no_proxy' ? '' : `http://127.0.0.1:${port}`;
    Object.assign(trap.env, { [name]: value, [name.toUpperCase()]: value });
  }
  trap.env.NODE_USE_ENV_PROXY = '1';
  trap.env.JAVA_TOOL_OPTIONS = ['http.proxy', 'socksProxy']
    .map((kind) => `-D${kind}Host=127.0.0.1 -D${kind}Port=${port}`)
    .concat('-Dhttp.nonProxyHosts=', '-DsocksNonProxyHosts=')
    .join(' ');
  return trap;
}
