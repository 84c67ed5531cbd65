// Preloaded into a sidecar. It replaces the ports that TEST_PORTS maps, as a NAT rule would.
import { Socket } from 'node:net';

const ports = JSON.parse(process.env.TEST_PORTS ?? '{}');
const connect = Reflect.get(Socket.prototype, 'connect');

Object.assign(Socket.prototype, {
  /** @param {any[]} args A port first, or the array of options that `net.connect` passes on. */
  connect(...args) {
    const [first] = args;
    if (Array.isArray(first) && ports[first[0].port]) {
      first[0] = { ...first[0], port: Number(ports[first[0].port]) };
    } else if (typeof first === 'number' && ports[first]) {
      args[0] = Number(ports[first]);
    }
    return Reflect.apply(connect, this, args);
  },
});
