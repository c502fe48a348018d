import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { JetStreamServer } from './server.js';
import { SERVER } from './tokens.js';

/**
 * Starts handlers after every other module's bootstrap hook, and drains them before every other module's destroy hook.
 *
 * Nest orders hooks by a module's distance from the root. On a signal, it closes transports only after the destroy
 * hooks, when the application's database pools are already closed. So this module sets its distance below the root's.
 */
@Module({})
export class JetStreamLifecycleModule implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(
    @Inject(SERVER) private readonly server: JetStreamServer,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    for (const module of modules.values()) {
      if (module.metatype === JetStreamLifecycleModule) module.distance = -1;
    }
  }

  onApplicationBootstrap(): Promise<void> {
    return this.server.applicationBootstrapped();
  }

  onModuleDestroy(): Promise<void> {
    return this.server.close();
  }
}
