import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { TcpProxy } from '../../fixtures/tcp-proxy.cjs';
import { now } from '../history.mjs';
import { isInterrupted } from '../wait.mjs';
import { startChild } from './child.mjs';

const RESTART_DELAY = 300;

/** Supervises a worker or the publisher, behind proxies of its own. It restarts a worker that dies. */
export class Client {
  /** One proxy for each server. */
  proxies = { nats: [], database: [] };
  isReady = false;
  /** The heap size and the timer count that the process last reported. */
  sample;
  /** The time and the problems of a worker's last health check. */
  health;
  #starts = 0;
  #shouldRun = false;
  #restartTimer;

  constructor(name, role, { folder, record, settings }) {
    Object.assign(this, { name, role, folder, record, settings });
  }

  async startProxies(servers, database) {
    for (const server of servers) this.proxies.nats.push(await new TcpProxy(server).start());
    this.proxies.database.push(await new TcpProxy(database).start());
    this.addresses = {
      servers: this.proxies.nats.map(({ port }) => `nats://127.0.0.1:${port}`),
      databaseUrl: `postgres://postgres@127.0.0.1:${this.proxies.database[0].port}/postgres`,
    };
  }

  start() {
    const name = `${this.name}.${++this.#starts}`;
    const script = fileURLToPath(new URL(`../app/${this.role}.mjs`, import.meta.url));
    const config = JSON.stringify({ ...this.settings, ...this.addresses, name, folder: this.folder });
    const log = join(this.folder, `${this.name}.log`);
    const from = now();
    this.#shouldRun = true;
    // V8 keeps compiling for many minutes, and its statistics count only part of the memory that this takes.
    const tiers = this.settings.noJit ? ['--max-opt=0'] : [];
    this.child = startChild(['--expose-gc', ...tiers, script, config], log);
    this.child.process.on('message', (message) => {
      if (message !== 'ready') {
        Object.assign(this, message);
        return;
      }
      this.isReady = true;
      this.record('ready', { client: this.name, from });
    });
    void this.child.exited.then((status) => {
      const wasReady = this.isReady;
      this.isReady = false;
      if (!this.#shouldRun || isInterrupted() || (this.role === 'publisher' && status === 0)) return;
      this.record('died', { client: this.name, from, status, wasReady });
      if (this.role === 'worker') this.#restartTimer = setTimeout(() => this.start(), RESTART_DELAY);
    });
  }

  /** Sends a message to the process. It does nothing if the process has exited. */
  send(message) {
    this.child.process.send(message, () => {});
  }

  async stop(signal) {
    this.#shouldRun = false;
    clearTimeout(this.#restartTimer);
    await this.child?.stop(signal);
  }

  async remove() {
    await this.stop();
    for (const proxy of Object.values(this.proxies).flat()) proxy.close();
  }
}
