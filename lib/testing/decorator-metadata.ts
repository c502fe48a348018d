import { PARAMTYPES_METADATA, SELF_DECLARED_DEPS_METADATA } from '@nestjs/common/constants.js';
import type { ModulesContainer } from '@nestjs/core';
import { nestLog } from '../nest/logger.js';

/**
 * Warns if a controller was compiled without the types of its constructor's parameters. Nest then injects nothing and
 * reports nothing, so the test would only see a handler that is retried for a `TypeError`. It is logged as an error,
 * because Nest's testing logger hides warnings.
 */
export function warnOfMissingMetadata(modules: ModulesContainer): void {
  for (const { controllers } of modules.values()) {
    for (const { metatype } of controllers.values()) {
      if (!metatype || Reflect.hasMetadata(PARAMTYPES_METADATA, metatype)) continue;
      const injected = Reflect.getMetadata(SELF_DECLARED_DEPS_METADATA, metatype) as unknown[] | undefined;
      if (metatype.length <= (injected?.length ?? 0)) continue;
      nestLog('JetStream').error(
        `${metatype.name} was compiled without decorator metadata, so Nest cannot inject its dependencies. Set ` +
          '`emitDecoratorMetadata` in tsconfig.json. With Vitest, also add unplugin-swc to its `plugins`: `swc.vite()`.',
      );
    }
  }
}
