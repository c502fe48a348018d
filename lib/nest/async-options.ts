import type { FactoryProvider, ModuleMetadata, Provider, Type } from '@nestjs/common';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { JetStreamModuleOptions } from '../options/module-options.js';

/** A provider that creates the module's options, for `useClass` and `useExisting`. */
export interface JetStreamOptionsFactory {
  /** Returns the options. It is called once, at start-up. */
  createJetStreamOptions(): JetStreamModuleOptions | Promise<JetStreamModuleOptions>;
}

/** Options of `JetStreamModule.forRootAsync`. Set exactly one of `useFactory`, `useClass` and `useExisting`. */
export interface JetStreamModuleAsyncOptions {
  /** Registers an additional connection under this name. The default connection has no name. */
  name?: string;
  /** The modules that export the injected providers. */
  imports?: ModuleMetadata['imports'];
  /** The providers to pass to `useFactory`. */
  inject?: FactoryProvider['inject'];
  /** A function that returns the options. */
  useFactory?: (...args: never[]) => JetStreamModuleOptions | Promise<JetStreamModuleOptions>;
  /** A class that Nest instantiates, and that creates the options. */
  useClass?: Type<JetStreamOptionsFactory>;
  /** An existing provider from an imported module, which creates the options. */
  useExisting?: Type<JetStreamOptionsFactory>;
}

interface AsyncOptions<Factory> {
  inject?: FactoryProvider['inject'];
  useFactory?: (...args: never[]) => unknown;
  useClass?: Type<Factory>;
  useExisting?: Type<Factory>;
}

/** Returns the providers for a module's `forRootAsync`. They provide its options under `token`. */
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
