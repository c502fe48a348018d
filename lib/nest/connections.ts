import { JetStreamConfigurationError } from '../core/errors.js';
import type { Route } from '../core/runtime/route.js';
import type { Assembly } from '../create-engine.js';
import { show } from '../util/text.js';

/** @internal One registration of `JetStreamModule`. */
export interface Connection {
  /** `undefined` for the default connection. */
  readonly name: string | undefined;
  readonly assembly: Assembly;
  /** The connection's handlers. Set once they have been checked. */
  routes?: Route[];
}

/** @internal An application's connections. One transport starts and stops all of them together. */
export class Connections {
  readonly all: Connection[];

  constructor(readonly unnamed: Connection) {
    this.all = [unnamed];
  }

  add(connection: Connection): void {
    if (this.all.some(({ name }) => name === connection.name)) {
      throw new JetStreamConfigurationError(
        `JetStreamModule is registered more than once with the name ${show(connection.name)}.`,
      );
    }
    this.all.push(connection);
  }

  /** Prepares each connection. If one fails, all are closed, so that the process can exit. */
  async prepare(routesOf: (connection: Connection) => Route[]): Promise<void> {
    try {
      for (const connection of this.all) await connection.assembly.engine.prepare(() => routesOf(connection));
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async drain(): Promise<void> {
    await Promise.all(this.all.map(({ assembly }) => assembly.engine.drain()));
  }

  /** Drains all connections before it closes any, because a handler of one may publish on another. */
  async close(): Promise<void> {
    await this.drain();
    await Promise.all(this.all.map(({ assembly }) => assembly.engine.close()));
    for (const { assembly } of this.all) assembly.context.notifier.flush();
  }
}
