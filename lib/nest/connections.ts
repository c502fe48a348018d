import { JetStreamConfigurationError } from '../core/errors.js';
import type { Engine } from '../core/runtime/engine.js';
import type { Route } from '../core/runtime/route.js';
import type { TelemetrySetUp } from '../features/telemetry/feature.js';
import { show } from '../util/text.js';

/** @internal One registration of `JetStreamModule`. */
export interface Connection {
  /** The default one has none. */
  readonly name: string | undefined;
  readonly engine: Engine;
  readonly telemetry: TelemetrySetUp;
  /** Its handlers, once they are checked. */
  routes?: Route[];
}

/** @internal An application's connections. One transport takes them through their lives together. */
export class Connections {
  readonly all: Connection[];

  constructor(readonly unnamed: Connection) {
    this.all = [unnamed];
  }

  add(connection: Connection): Engine {
    if (this.all.some(({ name }) => name === connection.name)) {
      throw new JetStreamConfigurationError(
        `JetStreamModule is registered more than once with the name ${show(connection.name)}.`,
      );
    }
    this.all.push(connection);
    return connection.engine;
  }

  /** If one fails all are closed, so that the process can exit. */
  async prepare(routesOf: (connection: Connection) => Route[]): Promise<void> {
    try {
      for (const connection of this.all) await connection.engine.prepare(() => routesOf(connection));
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async drain(): Promise<void> {
    await Promise.all(this.all.map(({ engine }) => engine.drain()));
  }

  /** None closes before all have drained, as a handler of one may publish on another. */
  async close(): Promise<void> {
    await this.drain();
    await Promise.all(this.all.map(({ engine }) => engine.close()));
    for (const { engine } of this.all) engine.services.notifier.flush();
  }
}
