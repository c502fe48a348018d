import { type DynamicModule, Inject, Module, type OnModuleDestroy, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { JetStreamAdmin } from '../../admin/admin.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import type { Assembly } from '../../create-engine.js';
import { optionProviders } from '../../nest/async-options.js';
import { nestLog } from '../../nest/logger.js';
import { jetStreamToken } from '../../nest/named-connection.js';
import type { JetStreamServer } from '../../nest/server.js';
import { SERVER } from '../../nest/tokens.js';
import { Dashboard } from '../dashboard.js';
import { dashboardController, fitToPlatform } from './controller.js';
import {
  checkAsyncOptions,
  checkFactoryResult,
  checkStaticOptions,
  type JetStreamDashboardAsyncOptions,
  type JetStreamDashboardMount,
  type JetStreamDashboardOptions,
} from './options.js';

const OPTIONS = Symbol('nest-jetstream.dashboard-options');
const CONTROLLER = Symbol('nest-jetstream.dashboard-controller');
const PATH = Symbol('nest-jetstream.dashboard-path');
const DEFAULT_PATH = 'jetstream';

/**
 * Serves the dashboard of the application's service, on Express or Fastify. It needs `guards`, and is read-only unless
 * `readOnly` is `false`.
 *
 * @example
 * JetStreamDashboardModule.forRoot({ guards: [AdminGuard], readOnly: false });
 */
@Module({})
export class JetStreamDashboardModule implements OnModuleDestroy {
  /** @internal */
  constructor(
    @Inject(Dashboard) private readonly dashboard: Dashboard,
    @Inject(CONTROLLER) private readonly controller: Type,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** Registers the module with static options. */
  static forRoot(options: JetStreamDashboardMount & JetStreamDashboardOptions): DynamicModule {
    checkStaticOptions(options ?? {});
    const { readOnly, redact, ...mount } = options;
    return JetStreamDashboardModule.forRootAsync({ ...mount, useFactory: () => ({ readOnly, redact }) });
  }

  /** Registers the module with `readOnly` and `redact` from other providers. */
  static forRootAsync(options: JetStreamDashboardAsyncOptions): DynamicModule {
    checkAsyncOptions(options ?? {});
    const { path = DEFAULT_PATH, guards = [], imports = [], connection } = options;
    // A named connection's admin is injected only so that Nest creates that connection first.
    const needed = [SERVER, ...(connection === undefined ? [] : [jetStreamToken(JetStreamAdmin, connection)])];
    const controller = dashboardController(path.trim(), guards);
    return {
      module: JetStreamDashboardModule,
      imports,
      controllers: [controller],
      providers: [
        ...optionProviders('JetStreamDashboardModule', OPTIONS, 'createJetStreamDashboardOptions', options),
        { provide: CONTROLLER, useValue: controller },
        // Nothing injects it. If Nest identifies modules by a hash of their metadata, it tells two dashboards apart.
        { provide: PATH, useValue: path },
        {
          provide: Dashboard,
          inject: [OPTIONS, ...needed.map((token) => ({ token, optional: true }))],
          useFactory: (given: JetStreamDashboardOptions, server?: JetStreamServer) =>
            createDashboard(assemblyOf(server, connection), given, guards.length > 0),
        },
      ],
    };
  }

  /** @internal Nest calls it when the platform is known, and before it reads the routes. */
  configure(): void {
    fitToPlatform(this.controller, this.adapterHost.httpAdapter.getType());
  }

  /** Called by Nest. It ends the open requests, which would keep the HTTP server from closing. */
  onModuleDestroy(): Promise<void> {
    return this.dashboard.close();
  }
}

function assemblyOf(server: JetStreamServer | undefined, connection: string | undefined): Assembly {
  const found = server?.connections.all.find(({ name }) => name === connection);
  if (found) return found.assembly;
  throw new JetStreamConfigurationError(
    server
      ? `JetStreamDashboardModule: \`connection\` is ${connection}, but no JetStreamModule has that \`name\`.`
      : 'JetStreamDashboardModule needs JetStreamModule. Import both in the root module.',
  );
}

function createDashboard(assembly: Assembly, options: JetStreamDashboardOptions, isGuarded: boolean): Dashboard {
  checkFactoryResult(options);
  const readOnly = options.readOnly !== false;
  const log = nestLog('JetStreamDashboard');
  if (!isGuarded) {
    log.warn(
      'The dashboard has no guards of its own. Unless something else protects it, anyone who can reach it can read ' +
        `${readOnly ? '' : 'and delete '}dead letters.`,
    );
  }
  return new Dashboard(assembly, { extent: 'service', readOnly, redact: options.redact, log });
}
