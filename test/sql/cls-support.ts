import { ClsPluginTransactional, type TransactionalAdapter, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { Test } from '@nestjs/testing';
import { clsDatabase } from 'nest-jetstream/sql';
import { ClsModule, type ClsModuleOptions } from 'nestjs-cls';
import type { PoolConfig } from 'pg';
import { type Library, onPostgres, type PooledLibrary } from './libraries';
import { TransactionalAdapterPrisma } from './prisma';

const CLIENT = 'client';

const PLUGIN_ADAPTERS: Record<string, (options: object) => TransactionalAdapter<any, any, any>> = {
  Prisma: (options) =>
    new TransactionalAdapterPrisma({ prismaInjectionToken: CLIENT, sqlFlavor: 'postgresql', ...options }),
  'TypeORM 1': (options) => new TransactionalAdapterTypeOrm({ dataSourceToken: CLIENT, ...options }),
};

export const CLS_LIBRARIES = Object.keys(PLUGIN_ADAPTERS);

export type ClsOptions = ClsModuleOptions & { defaultTxOptions?: object };

/** The transactional plugin on the library's client. */
export function clsPlugin(
  name: string,
  { client }: Library,
  { defaultTxOptions, connectionName }: { defaultTxOptions?: object; connectionName?: string } = {},
) {
  const imports = [{ module: class {}, providers: [{ provide: CLIENT, useValue: client }], exports: [CLIENT] }];
  const adapter = PLUGIN_ADAPTERS[name]!({ defaultTxOptions });
  return new ClsPluginTransactional({ imports, adapter, connectionName, enableTransactionProxy: true });
}

/** ClsModule with that plugin. */
export function clsModule(name: string, library: Library, { defaultTxOptions, ...options }: ClsOptions = {}) {
  return ClsModule.forRoot({ global: true, plugins: [clsPlugin(name, library, { defaultTxOptions })], ...options });
}

/** The libraries as a repository uses them: in a transaction, they write through `txHost.tx`. */
export const throughCls = Object.fromEntries(
  CLS_LIBRARIES.map((name) => [
    `${name} through CLS`,
    async (config?: PoolConfig): Promise<PooledLibrary> => {
      const library = await onPostgres[name]!(config);
      const module = await Test.createTestingModule({ imports: [clsModule(name, library)] }).compile();
      const txHost = module.get(TransactionHost);
      const current = (tx: unknown) => (txHost.isTransactionActive() ? txHost.tx : tx);
      return {
        ...library,
        database: clsDatabase(txHost, library.database),
        add: (tx, n) => library.add(current(tx), n),
        raw: (tx, sql) => library.raw(current(tx), sql),
        ownTransaction: (work) => txHost.withTransaction(() => work(txHost.tx)),
      };
    },
  ]),
);
