export { clsDatabase, type TransactionHostLike } from '../features/sql/adapters/cls.js';
export { drizzleDatabase, type DrizzleDbLike } from '../features/sql/adapters/drizzle.js';
export type {
  PgClientLike,
  PgPoolLike,
  TypeOrmDataSourceLike,
  TypeOrmManagerLike,
} from '../features/sql/adapters/driver-types.js';
export { kyselyDatabase, type KyselyLike } from '../features/sql/adapters/kysely.js';
export { mikroOrmDatabase, type MikroOrmLike } from '../features/sql/adapters/mikro-orm.js';
export { pgDatabase } from '../features/sql/adapters/pg.js';
export { pgliteDatabase, type PgliteLike, type PgliteTransactionLike } from '../features/sql/adapters/pglite.js';
export { type PrismaClientLike, prismaDatabase } from '../features/sql/adapters/prisma.js';
export { typeOrmDatabase } from '../features/sql/adapters/typeorm.js';
export type { SqlDatabase, SqlListener } from '../features/sql/database.js';
export type { JetStreamSqlOptions } from '../features/sql/options.js';
export { Outbox, type OutboxOptions } from '../features/sql/outbox.js';
export { migrationSql } from '../features/sql/schema.js';
export { JetStreamSqlModule, type JetStreamSqlAsyncOptions, type JetStreamSqlOptionsFactory } from './sql.module.js';
export { Tx } from './tx.decorator.js';
