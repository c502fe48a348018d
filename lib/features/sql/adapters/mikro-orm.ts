import { JetStreamConfigurationError } from '../../../core/errors.js';
import { notATransaction, type SqlDatabase, transactionEnded } from '../database.js';
import { BorrowedConnection } from './borrowed-connection.js';
import { borrowFrom, connectBeside, type Knex } from './knex-pool.js';
import { LentClient } from './lent-client.js';
import { type EntityManager, keepIn } from './mikro-orm-context.js';
import { listenOn, MIN_POOL_TO_LISTEN } from './pg.js';

/** The part of `MikroORM` that the adapter uses. */
export interface MikroOrmLike {
  /** The global entity manager. */
  readonly em: {
    /** Creates an entity manager with its own identity map. */
    fork(): object;
    /** Returns the connection to the database. */
    getConnection(type: 'write'): object;
  };
}

/**
 * Uses MikroORM 6 with its PostgreSQL driver. `@Tx()` injects an `EntityManager` with an empty identity map, which is
 * flushed before the commit. The injected `EntityManager` and its repositories use the same transaction.
 *
 * @example
 * JetStreamSqlModule.forRootAsync({
 *   inject: [MikroORM],
 *   useFactory: (orm: MikroORM) => ({ database: mikroOrmDatabase(orm) }),
 * });
 */
export function mikroOrmDatabase(orm: MikroOrmLike): SqlDatabase {
  const em = orm?.em as EntityManager | undefined;
  if (!em || em.getConnection?.('write').getKnex?.().client.driverName !== 'pg') {
    throw new JetStreamConfigurationError(
      'mikroOrmDatabase takes what MikroORM.init() resolves to, with @mikro-orm/postgresql 6. For another driver or ' +
        'version, write a SqlDatabase.',
    );
  }
  // Knex is looked up each time, because MikroORM creates a new one when it reconnects.
  const knex = (): Knex => em.getConnection!('write').getKnex();
  const poolSize = knex().client.pool?.max ?? 10;
  const database: SqlDatabase<EntityManager> = {
    poolSize,
    isOn: (client) => client === em,
    transaction: (work) => inTransaction(em, knex(), work),
    // Statements go straight to pg, because MikroORM would write their parameters into the SQL text.
    query: (sql, params, tx) => (tx ? queryIn(tx, sql, params) : queryAlone(knex(), sql, params)),
    ...(poolSize >= MIN_POOL_TO_LISTEN && {
      listen: (channel, listener) => listenOn({ connect: () => connectBeside(knex()) }, channel, listener),
    }),
  };
  return database;
}

/** Runs MikroORM's own transaction, so that its subscribers apply and injected entity managers join it. */
async function inTransaction<T>(
  global: EntityManager,
  knex: Knex,
  work: (em: EntityManager) => Promise<T>,
): Promise<T> {
  const { guarded, guard, release } = new LentClient(await borrowFrom(knex));
  try {
    const parent = global.fork({ clear: true, disableContextResolution: true, disableTransactions: false });
    beginOn(parent, {
      transaction: (container, config) => knex.transaction(container, { ...config, connection: guarded }),
    });
    return await parent.transactional((em) =>
      guard.run(async () => {
        const { transactionContext } = em;
        keepIn(transactionContext!, em);
        const result = await work(em);
        // The application can move the entity manager to another transaction, which this COMMIT would not commit.
        if (em.transactionContext !== transactionContext) throw notATransaction();
        // MikroORM would flush too, but by then the guard refuses the nested transactions of entities' hooks.
        await em.flush();
        return result;
      }),
    );
  } finally {
    release();
  }
}

/**
 * Makes the transaction of `parent.transactional` begin on `knex`. That method forks `parent`, and then asks the fork
 * for its connection. Only that first answer is replaced, so that a new transaction inside gets its own connection.
 */
function beginOn(parent: EntityManager, knex: Pick<Knex, 'transaction'>): void {
  const fork = parent.fork.bind(parent);
  parent.fork = (options) => {
    const em = fork(options);
    em.getConnection = () => {
      delete em.getConnection;
      return Object.create(em.getConnection!('write'), { getKnex: { value: () => knex } }) as { getKnex(): Knex };
    };
    return em;
  };
}

async function queryIn(em: EntityManager, sql: string, params: string[]): Promise<unknown[]> {
  const transaction = em.getTransactionContext?.();
  if (!transaction) throw notATransaction();
  const client = await transaction.client.acquireConnection();
  if (transaction.isCompleted()) throw transactionEnded();
  return (await client.query(sql, params)).rows;
}

async function queryAlone(knex: Knex, sql: string, params: string[]): Promise<unknown[]> {
  const client = await borrowFrom(knex);
  const connection = new BorrowedConnection(client);
  try {
    return (await connection.send(() => client.query(sql, params))).rows;
  } finally {
    client.release(!connection.isReusable);
  }
}
