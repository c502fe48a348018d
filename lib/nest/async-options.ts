import type { FactoryProvider, ModuleMetadata, Provider, Type } from '@nestjs/common';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { JetStreamModuleOptions } from '../options/module-options.js';

/** A provider that makes the module's options, for `useClass` and `useExisting`. */
export interface JetStreamOptionsFactory {
  /** Called once, at start. */
  createJetStreamOptions(): JetStreamModuleOptions | Promise<JetStreamModuleOptions>;
}

/** Options of `JetStreamModule.forRootAsync`. Give one of `useFactory`, `useClass` and `useExisting`. */
export interface JetStreamModuleAsyncOptions {
  /** Makes it a further connection, beside the default one, which has no name. */
  name?: string;
  /** Modules that export what is injected. */
  imports?: ModuleMetadata['imports'];
  /** The arguments of `useFactory`. */
  inject?: FactoryProvider['inject'];
  /** Makes the options. */
  useFactory?: (...args: never[]) => JetStreamModuleOptions | Promise<JetStreamModuleOptions>;
  /** A class to instantiate, which makes the options. */
  useClass?: Type<JetStreamOptionsFactory>;
  /** A provider of an imported module, which makes the options. */
  useExisting?: Type<JetStreamOptionsFactory>;
}

interface AsyncOptions<Factory> {
  inject?: FactoryProvider['inject'];
  useFactory?: (...args: never[]) => unknown;
  useClass?: Type<Factory>;
  useExisting?: Type<Factory>;
}

/** The providers behind a module's `forRootAsync`. They give its options under the token. */
export function optionProviders<Method extends string>(
  module: string,
  token: symbol,
  method: Method,
  { useFactory, inject = [], useClass, useExisting }: AsyncOptions<Record<Method, () => unknown>>,
): Provider[] {
  if ([useFactory, useClass, useExisting].filter(Boolean).length !== 1) {
    throw new JetStreamConfigurationError(
      `${module}.forRootAsync needs exactly one of \`useFactory\`, \`useClass\` and \`useExisting\`.`,
    );
  }
  if (useFactory) return [{ provide: token, useFactory, inject }];
  const fromFactory: Provider = {
    provide: token,
    inject: [(useClass ?? useExisting)!],
    useFactory: (factory: Record<Method, () => unknown>) => factory[method](),
  };
  return useClass ? [useClass, fromFactory] : [fromFactory];
}
