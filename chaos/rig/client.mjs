import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { now } from '../history.mjs';
import { isInterrupted } from '../wait.mjs';
import { startChild } from './child.mjs';
import { Link } from './proxy.mjs';

const RESTART_DELAY = 300;

/** A place for a worker or the publisher, behind its own links. Like any supervisor, it restarts a worker that dies. */
export class Client {
  nats = new Link();
  database = new Link();
  isReady = false;
  /** What the process said of itself last. */
  sample;
  #lives = 0;
  #isWanted = false;
  #restart;

  constructor(name, role, { folder, record, settings }) {
    Object.assign(this, { name, role, folder, record, settings });
  }

  async connect(servers, database) {
    await this.nats.open(servers.map(({ port }) => port));
    await this.database.open([database.port]);
    this.addresses = {
      servers: this.nats.ports.map((port) => `nats://127.0.0.1:${port}`),
      databaseUrl: `postgres://postgres@127.0.0.1:${this.database.ports[0]}/postgres`,
    };
  }

  start() {
    const name = `${this.name}.${++this.#lives}`;
    const script = fileURLToPath(new URL(`../app/${this.role}.mjs`, import.meta.url));
    const config = JSON.stringify({ ...this.settings, ...this.addresses, name, folder: this.folder });
    const log = join(this.folder, `${this.name}.log`);
    const from = now();
    this.#isWanted = true;
    this.child = startChild(process.execPath, ['--expose-gc', script, config], log, { ipc: true });
    this.child.process.on('message', (message) => {
      if (message !== 'ready') return void (this.sample = message);
      this.isReady = true;
      this.record('ready', { client: this.name, from });
    });
    void this.child.exited.then((status) => {
      const wasReady = this.isReady;
      this.isReady = false;
      if (!this.#isWanted || isInterrupted() || (this.role === 'publisher' && status === 0)) return;
      this.record('died', { client: this.name, from, status, wasReady });
      if (this.role === 'worker') this.#restart = setTimeout(() => this.start(), RESTART_DELAY);
    });
  }

  /** Does nothing if the process is gone. */
  tell(message) {
    this.child.process.send(message, () => {});
  }

  async stop(signal) {
    this.#isWanted = false;
    clearTimeout(this.#restart);
    await this.child?.stop(signal);
  }

  async remove() {
    await this.stop();
    this.nats.close();
    this.database.close();
  }
}
