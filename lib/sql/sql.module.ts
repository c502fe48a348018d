import { type DynamicModule, type FactoryProvider, Module, type ModuleMetadata, type Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { JetStreamConfigurationError } from '../core/errors.js';
import { optionProviders } from '../nest/async-options.js';
import { ASSEMBLY, SQL_OPTIONS } from '../nest/tokens.js';
import type { Assembly } from '../create-engine.js';
import { isTransactionHost, type TransactionHostLike } from '../features/sql/adapters/cls.js';
import { type JetStreamSqlOptions, toSqlSettings } from '../features/sql/options.js';
import { Outbox } from '../features/sql/outbox.js';
import { SqlFeature } from '../features/sql/feature.js';

/** A provider that creates the SQL module's options, for `useClass` and `useExisting`. */
export interface JetStreamSqlOptionsFactory {
  /** Returns the options. It is called once, at start-up. */
  createJetStreamSqlOptions(): JetStreamSqlOptions | Promise<JetStreamSqlOptions>;
}

/** Options of `JetStreamSqlModule.forRootAsync`. Set exactly one of `useFactory`, `useClass` and `useExisting`. */
export interface JetStreamSqlAsyncOptions {
  /** The modules that export the injected providers. */
  imports?: ModuleMetadata['imports'];
  /** The providers to pass to `useFactory`. */
  inject?: FactoryProvider['inject'];
  /** A function that returns the options. */
  useFactory?: (...args: never[]) => JetStreamSqlOptions | Promise<JetStreamSqlOptions>;
  /** A class that Nest instantiates, and that creates the options. */
  useClass?: Type<JetStreamSqlOptionsFactory>;
  /** An existing provider from an imported module, which creates the options. */
  useExisting?: Type<JetStreamSqlOptionsFactory>;
}

/**
 * Adds the transactional inbox and outbox: it enables the handler option `transactional`, and provides `Outbox` to all
 * modules. Register it once, next to `JetStreamModule`.
 *
 * @example
 * JetStreamSqlModule.forRoot({ database: pgDatabase(pool) });
 */
@Module({})
export class JetStreamSqlModule {
  /** Registers the module with static options. */
  static forRoot(options: JetStreamSqlOptions): DynamicModule {
    return JetStreamSqlModule.forRootAsync({ useFactory: () => options });
  }

  /** Registers the module with options that come from other providers. */
  static forRootAsync(options: JetStreamSqlAsyncOptions): DynamicModule {
    return {
      module: JetStreamSqlModule,
      global: true,
      imports: options.imports ?? [],
      providers: [
        ...optionProviders('JetStreamSqlModule', SQL_OPTIONS, 'createJetStreamSqlOptions', options),
        {
          provide: Outbox,
          inject: [SQL_OPTIONS, ModulesContainer, { token: ASSEMBLY, optional: true }],
          useFactory: attach,
        },
      ],
      exports: [Outbox],
    };
  }
}

function attach(options: JetStreamSqlOptions, modules: ModulesContainer, assembly: Assembly | undefined): Outbox {
  if (!assembly)
    throw new JetStreamConfigurationError('JetStreamSqlModule needs JetStreamModule. Import both in the root module.');
  if (assembly.database) {
    throw new JetStreamConfigurationError(
      'JetStreamSqlModule is registered more than once. It is global: keep one forRoot, in the root module.',
    );
  }
  const { context, workers, control, progress, publishing, ordering } = assembly;
  const clsHosts = (): TransactionHostLike[] => transactionHosts(modules);
  const dependencies = { workers, control, progress, publishing, leaseTables: ordering.store.tables, clsHosts };
  const feature = new SqlFeature(context, toSqlSettings(options), dependencies);
  assembly.database = feature;
  assembly.features.push(feature);
  assembly.engine.addService(feature);
  return new Outbox(feature.sql, publishing);
}

/** The name is checked first, because other providers can be proxies that throw when a property is read. */
function transactionHosts(modules: ModulesContainer): TransactionHostLike[] {
  return [...modules.values()]
    .flatMap(({ providers }) => [...providers.values()])
    .filter(({ metatype }) => metatype?.name === 'TransactionHost')
    .map(({ instance }) => instance)
    .filter(isTransactionHost);
}
