import { pgDatabase, prismaDatabase, typeOrmDatabase } from 'nest-jetstream/sql';
import { QUERY_TIMEOUT } from '../handlers.cjs';

const POOL = { max: 32, connectionTimeoutMillis: 5000, query_timeout: QUERY_TIMEOUT };

/** Each returns the adapter, the library's own `client`, and `query`, which takes that client or a transaction. */
export const DATABASES = {
  async pg(connectionString) {
    const { Pool } = await import('pg');
    const client = new Pool({ connectionString, ...POOL });
    return { client, database: pgDatabase(client), query: (tx, sql, params) => tx.query(sql, params) };
  },

  async typeorm(url) {
    const { DataSource } = await import('typeorm');
    const client = await new DataSource({ type: 'postgres', url, poolSize: POOL.max, extra: POOL }).initialize();
    return { client, database: typeOrmDatabase(client), query: (tx, sql, params) => tx.query(sql, params) };
  },

  async prisma(connectionString) {
    const { PrismaClient, PrismaPg } = await import('../../test/prisma/generated/client.cjs');
    const client = new PrismaClient({ adapter: new PrismaPg({ connectionString, ...POOL }) });
    const query = (tx, sql, params = []) => tx.$executeRawUnsafe(sql, ...params);
    return { client, database: prismaDatabase(client), query };
  },
};
