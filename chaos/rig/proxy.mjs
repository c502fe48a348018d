import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { now } from '../history.mjs';
import { freePort } from './ports.mjs';

/** One direction of one connection. Like TCP, it may be late, but it neither loses nor reorders what it passes on. */
class Stream {
  #queue = [];
  #timer;

  constructor(from, to, delay) {
    Object.assign(this, { to, delay });
    from.on('data', (chunk) => this.#add(chunk));
    from.on('close', () => this.#add(null));
    from.on('error', () => {});
  }

  flush() {
    clearTimeout(this.#timer);
    while (this.#queue.length > 0) {
      const wait = this.#queue[0].at + this.delay() - now();
      if (wait === Infinity) return;
      if (wait > 0) return void (this.#timer = setTimeout(() => this.flush(), wait));
      const { chunk } = this.#queue.shift();
      if (chunk) this.to.write(chunk);
      else this.to.end();
    }
  }

  #add(chunk) {
    if (this.#queue.push({ chunk, at: now() }) === 1) this.flush();
  }
}

/** What lies between one client and some loopback ports. */
export class Link {
  /** The proxy's ports, one for each target. */
  ports = [];
  /** Every port from which it has dialled a target. */
  dialledFrom = new Set();
  #listeners = [];
  #connections = new Set();
  #delays = { up: 0, down: 0 };

  async open(targetPorts) {
    for (const target of targetPorts) {
      const port = await freePort();
      const listener = createServer({ noDelay: true }, (client) => this.#join(client, target));
      this.#listeners.push(listener);
      await once(listener.listen(port, '127.0.0.1'), 'listening');
      this.ports.push(port);
    }
    return this;
  }

  get isInUse() {
    return this.#connections.size > 0;
  }

  /** `up` is towards the server. `Infinity` is a black hole, whose bytes arrive late unless it ends in a cut. */
  delay({ up = 0, down = 0 } = {}) {
    this.#delays = { up, down };
    for (const { streams } of this.#connections) for (const stream of streams) stream.flush();
  }

  /** What is on its way is lost. */
  cut() {
    for (const { sockets } of this.#connections) for (const socket of sockets) socket.destroy();
  }

  close() {
    for (const listener of this.#listeners) listener.close();
    this.cut();
    this.delay();
  }

  #join(client, port) {
    const server = connect({ port, host: '127.0.0.1', noDelay: true }, () => this.dialledFrom.add(server.localPort));
    const sockets = [client, server];
    const streams = [
      new Stream(client, server, () => this.#delays.up),
      new Stream(server, client, () => this.#delays.down),
    ];
    const connection = { sockets, streams };
    this.#connections.add(connection);
    for (const socket of sockets) {
      socket.on('close', () => sockets.every(({ destroyed }) => destroyed) && this.#connections.delete(connection));
    }
  }
}
