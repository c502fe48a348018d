import { ModuleRef, ModulesContainer } from '@nestjs/core';
import type { TestingModule, TestingModuleBuilder } from '@nestjs/testing';
import type { Connection } from '../nest/connections.js';
import type { JetStreamServer } from '../nest/server.js';
import { BROKER, CLOCK, NEW_BROKER, type NewBroker, SERVER, SETTINGS, TIMINGS } from '../nest/tokens.js';
import type { ModuleSettings } from '../options/module-options.js';
import { ApplicationClock } from './application-clock.js';
import { warnOfMissingMetadata } from './decorator-metadata.js';
import { refuseFakeTicksIfFastify } from './fastify.js';
import { HarnessBroker } from './harness-broker.js';
import type { HarnessServer } from './harness-server.js';
import { type LaunchOptions, type NestApp, prepareLaunch } from './launch.js';
import { manualTimings } from './manual-timings.js';
import { nextTurn, realNow, shortPause } from './real-time.js';
import type { TestConnection } from './test-connection.js';
import type { TestSystem } from './test-system.js';

/** One running application of a `TestSystem`. */
export class TestApp {
  private closing: Promise<void> | undefined;

  private constructor(
    readonly app: NestApp,
    readonly system: TestSystem,
    private readonly clock: ApplicationClock,
    readonly connections: readonly TestConnection[],
  ) {}

  /** Starts an application whose default connection goes to `server`. If that fails, its connections are closed. */
  static async start(
    builder: TestingModuleBuilder,
    system: TestSystem,
    server: HarnessServer,
    options: LaunchOptions,
  ): Promise<TestApp> {
    if (system.usedBuilders.has(builder)) {
      throw new TypeError('A builder can start only one application. Call Test.createTestingModule(...) again.');
    }
    system.usedBuilders.add(builder);
    const clock = new ApplicationClock(system.clock);
    const module = await withMemoryBrokers(builder, system, server)
      .overrideProvider(CLOCK)
      .useValue(clock)
      .overrideProvider(TIMINGS)
      .useValue(manualTimings(clock))
      .compile();
    const transport = transportOf(module);
    try {
      warnOfMissingMetadata(module.get(ModulesContainer));
      const launch = await prepareLaunch(module, transport, options);
      const connections = transport.connections.all.map((connection): TestConnection => {
        const { name, assembly } = connection;
        const broker = assembly.context.broker as HarnessBroker;
        return { name, assembly, broker, routes: transport.routes(connection), deadLetters: [] };
      });
      for (const connection of connections) {
        const { assembly, broker, routes } = connection;
        system.record(connection);
        await assembly.engine.ready();
        broker.server.standIns.supply(
          broker.service,
          routes.filter(({ ownStream }) => !ownStream),
        );
      }
      await launch.start();
      await system.join(connections);
      return new TestApp(launch.app, system, clock, connections);
    } catch (error) {
      await runToEnd(transport.connections.close(), clock, transport.connections.all, system.activity.stallTimeout);
      throw error;
    }
  }

  refuseIfClosed(): void {
    if (this.closing) throw new Error('The harness is closed.');
  }

  async close(): Promise<void> {
    if (!this.closing && 'getHttpAdapter' in this.app) refuseFakeTicksIfFastify(this.app.getHttpAdapter());
    return (this.closing ??= runToEnd(
      this.app.close(),
      this.clock,
      this.connections,
      this.system.activity.stallTimeout,
    ));
  }
}

/** Sends the default connection to `server`, and each named one to the system's server of that name. */
function withMemoryBrokers(
  builder: TestingModuleBuilder,
  system: TestSystem,
  server: HarnessServer,
): TestingModuleBuilder {
  // Nest cannot override a value with a factory. The default connection is always created first, so its factory fetches this.
  let moduleRef: ModuleRef;
  const defaultBroker = (settings: ModuleSettings, injected: ModuleRef): HarnessBroker => {
    moduleRef = injected;
    return new HarnessBroker(settings, () => server);
  };
  const namedBroker: NewBroker = (settings) =>
    new HarnessBroker(settings, () => {
      const { all } = moduleRef.get<JetStreamServer>(SERVER).connections;
      return system.server(all.find(({ assembly }) => assembly.settings === settings)!.name);
    });
  return builder
    .overrideProvider(BROKER)
    .useFactory({ inject: [SETTINGS, ModuleRef], factory: defaultBroker })
    .overrideProvider(NEW_BROKER)
    .useValue(namedBroker);
}

function transportOf(module: TestingModule): JetStreamServer {
  try {
    return module.get<JetStreamServer>(SERVER);
  } catch (cause) {
    throw new Error(
      "The testing module has no JetStreamModule. Import your AppModule, or JetStreamModule.forRoot({ service: 'test' }).",
      { cause },
    );
  }
}

/**
 * Awaits a shutdown that may be waiting for the clock, and moves the application's clock whenever it does not end by
 * itself. A database or a schema takes real time, so the clock waits for it for up to `stallTimeout`. Otherwise the shutdown
 * timeout would expire immediately, and destroy hooks would run in the middle of a transaction.
 */
async function runToEnd(
  shutdown: Promise<void>,
  applicationClock: ApplicationClock,
  connections: readonly Pick<Connection, 'assembly'>[],
  stallTimeout: number,
): Promise<void> {
  const clock = applicationClock.detach();
  let ended = false;
  const result = shutdown.finally(() => (ended = true));
  // A failure is thrown below, and must not count as an unhandled rejection until then.
  void Promise.allSettled([result]);
  await nextTurn();
  let idleAt = realNow();
  while (!ended) {
    await shortPause();
    const isBusy = connections.some(
      ({ assembly }) => assembly.database?.isBusy || assembly.publishing.runningChecks.count > 0,
    );
    if (!isBusy) idleAt = realNow();
    if (!isBusy || realNow() - idleAt > stallTimeout) clock.step(Infinity);
  }
  return result;
}
