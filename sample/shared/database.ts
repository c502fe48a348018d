import { PGlite } from '@electric-sql/pglite';
import { type DynamicModule, Module } from '@nestjs/common';
import { JetStreamSqlModule, pgDatabase, pgliteDatabase, type SqlDatabase } from 'nest-jetstream/sql';
import { Pool } from 'pg';

/** The last one ends the transactions of a worker that has frozen, which would otherwise block its orders. */
const TIMEOUTS = {
  connectionTimeoutMillis: 30_000,
  query_timeout: 30_000,
  idle_in_transaction_session_timeout: 60_000,
};

/** What pg's `PoolClient` and PGlite's `Transaction` have in common. With one database, use its own type. */
export interface Queryable {
  query<Row>(sql: string, params?: unknown[]): Promise<{ rows: Row[] }>;
}

export class Database {
  readonly adapter: SqlDatabase;

  constructor(
    private readonly client: Pool | PGlite,
    // Nest calls this hook after the transport has finished its handlers and published the outbox.
    readonly onApplicationShutdown?: () => Promise<void>,
  ) {
    this.adapter = client instanceof Pool ? pgDatabase(client) : pgliteDatabase(client);
  }

  /** Opens PostgreSQL, or else PGlite, which lets the sample run where no PostgreSQL is installed. */
  static open(): Database {
    const { DATABASE_URL, PGLITE_DIR } = process.env;
    if (DATABASE_URL) {
      const pool = new Pool({ connectionString: DATABASE_URL, ...TIMEOUTS });
      return new Database(pool, () => pool.end());
    }
    if (!PGLITE_DIR) throw new Error('Set DATABASE_URL, or PGLITE_DIR to try the service without PostgreSQL');
    const pglite = new PGlite(PGLITE_DIR);
    return new Database(pglite, () => pglite.close());
  }

  query<Row>(sql: string, params?: unknown[]): Promise<{ rows: Row[] }> {
    return (this.client as Queryable).query<Row>(sql, params);
  }

  transaction<Result>(work: (tx: Queryable) => Promise<Result>): Promise<Result> {
    return this.adapter.transaction((tx) => work(tx as Queryable));
  }
}

/** Provides `Database` and `Outbox`. It also creates the service's tables, which your migration tool would do. */
@Module({})
export class DatabaseModule {
  static forRoot(statements: string[]): DynamicModule {
    const useFactory = async (database: Database) => {
      await database.transaction(async (tx) => {
        // The lock is for instances that start together: `if not exists` alone fails in a race.
        await tx.query(`select pg_advisory_xact_lock(hashtext('shop tables'))`);
        for (const statement of statements) await tx.query(statement);
      });
      return { database: database.adapter };
    };
    return {
      module: DatabaseModule,
      global: true,
      imports: [JetStreamSqlModule.forRootAsync({ inject: [Database], useFactory })],
      providers: [{ provide: Database, useFactory: () => Database.open() }],
      exports: [Database],
    };
  }
}
