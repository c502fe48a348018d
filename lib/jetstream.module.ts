import {
  type DynamicModule,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import { ApplicationConfig, ModuleRef, ModulesContainer } from '@nestjs/core';
import { JetStreamAdmin } from './admin/admin.js';
import { JetStreamHealthIndicator } from './admin/health.js';
import type { Broker } from './broker/broker.js';
import { NatsBroker } from './broker/nats/nats-broker.js';
import { type JetStreamModuleOptions, type ModuleSettings, toSettings } from './options/module-options.js';
import { JetStreamConfigurationError } from './core/errors.js';
import { type JetStreamModuleAsyncOptions, optionProviders } from './nest/async-options.js';
import { ClientHost } from './nest/client-hosts.js';
import { JetStreamClientProxy } from './nest/client-proxy.js';
import { JetStreamLifecycleModule } from './nest/lifecycle.js';
import { nestLog } from './nest/logger.js';
import { connectionProviders, namedConnection } from './nest/named-connection.js';
import { JetStreamServer } from './nest/server.js';
import {
  ASSEMBLY,
  BROKER,
  CLOCK,
  NEW_BROKER,
  type NewBroker,
  OPTIONS,
  SERVER,
  SETTINGS,
  TIMINGS,
} from './nest/tokens.js';
import { JetStreamPublisher } from './features/publishing/publisher.js';
import { isObject } from './util/check.js';
import { type Clock, systemClock } from './util/clock.js';
import { realTimings, type Timings } from './core/config/timings.js';
import { type Assembly, createEngine } from './create-engine.js';

const providers: Provider[] = [
  { provide: SETTINGS, inject: [OPTIONS], useFactory: toSettings },
  { provide: CLOCK, useValue: systemClock },
  { provide: TIMINGS, inject: [CLOCK], useFactory: realTimings },
  {
    provide: NEW_BROKER,
    useValue: (settings: ModuleSettings) => new NatsBroker(settings.connectionOptions(), settings),
  },
  {
    provide: BROKER,
    inject: [NEW_BROKER, SETTINGS],
    useFactory: (make: NewBroker, settings: ModuleSettings) => make(settings),
  },
  {
    provide: ASSEMBLY,
    inject: [SETTINGS, BROKER, CLOCK, TIMINGS],
    useFactory: (settings: ModuleSettings, broker: Broker, clock: Clock, timings: Timings) =>
      createEngine(settings, { broker, clock, timings, log: nestLog('JetStream') }),
  },
  {
    provide: JetStreamServer,
    inject: [ASSEMBLY, ModulesContainer, ModuleRef, ApplicationConfig],
    useFactory: (...args: [Assembly, ModulesContainer, ModuleRef, ApplicationConfig]) => new JetStreamServer(...args),
  },
  { provide: SERVER, useExisting: JetStreamServer },
  ...connectionProviders(ASSEMBLY, (type) => type),
  {
    provide: ClientHost,
    inject: [ASSEMBLY, JetStreamPublisher, JetStreamServer, ModulesContainer],
    useFactory: (...args: [Assembly, JetStreamPublisher, JetStreamServer, ModulesContainer]) => new ClientHost(...args),
  },
  { provide: JetStreamClientProxy, inject: [ClientHost], useFactory: () => new JetStreamClientProxy() },
];

/**
 * Connects the application to NATS JetStream, and provides `JetStreamPublisher`, `JetStreamClientProxy`,
 * `JetStreamAdmin`, `JetStreamHealthIndicator` and `JetStreamServer` to all of its modules. Register it once, and once
 * more with a `name` for each additional cluster.
 *
 * @example
 * JetStreamModule.forRoot({
 *   service: 'billing',
 *   connection: { servers: 'nats://127.0.0.1:4222' },
 *   streams: [{ name: 'ORDERS', subjects: ['orders.>'], max_age: '7d' }],
 * });
 */
@Module({})
export class JetStreamModule implements OnModuleInit, OnApplicationShutdown {
  /** @internal */
  constructor(
    @Inject(SERVER) private readonly server: JetStreamServer,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    if ([...modules.values()].filter((module) => module.providers.has(ASSEMBLY)).length > 1) {
      throw new JetStreamConfigurationError(
        'JetStreamModule is registered more than once. It is global: keep one forRoot, in the root module, and give any further connection a `name`.',
      );
    }
  }

  /** Registers the module with static options. */
  static forRoot(options: JetStreamModuleOptions & Pick<JetStreamModuleAsyncOptions, 'name'>): DynamicModule {
    if (!isObject(options)) return JetStreamModule.forRootAsync({ useFactory: () => options });
    const { name, ...rest } = options;
    return JetStreamModule.forRootAsync({ name, useFactory: () => rest });
  }

  /** Registers the module with options that come from other providers. */
  static forRootAsync(options: JetStreamModuleAsyncOptions): DynamicModule {
    if (options.name !== undefined) return namedConnection(options.name, options);
    return {
      module: JetStreamModule,
      global: true,
      imports: [...(options.imports ?? []), JetStreamLifecycleModule],
      providers: [...optionProviders('JetStreamModule', OPTIONS, 'createJetStreamOptions', options), ...providers],
      exports: [
        ASSEMBLY,
        CLOCK,
        TIMINGS,
        NEW_BROKER,
        SERVER,
        JetStreamServer,
        JetStreamPublisher,
        JetStreamClientProxy,
        JetStreamAdmin,
        JetStreamHealthIndicator,
      ],
    };
  }

  /** Called by Nest. This module is global, so it runs before the hooks of the application's own modules. */
  onModuleInit(): Promise<void> {
    return this.server.prepare();
  }

  /** Called by Nest, after the destroy hooks, so that those can still publish. */
  onApplicationShutdown(): Promise<void> {
    return this.server.connections.close();
  }
}
