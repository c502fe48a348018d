import { refuseIfAny } from '../../core/errors.js';
import * as check from '../../util/check.js';
import { DAY, type Duration, toMillis } from '../../util/duration.js';
import { isAdapter, type SqlDatabase } from './database.js';
import { checkSchema, DEFAULT_SCHEMA } from './schema.js';

/** Options of `JetStreamSqlModule`. */
export interface JetStreamSqlOptions {
  /** The application's own database, wrapped in an adapter such as `pgDatabase(pool)`. */
  database: SqlDatabase;
  /** The schema of the transport's tables. Services can share it. Default `'nest_jetstream'`. */
  schema?: string;
  /**
   * Set `false` to only check the tables' version at start-up. You then create them yourself, with `migrationSql()`.
   */
  migrate?: boolean;
  /** The maximum number of open transactions of all handlers in one process. Default: half of the pool's size. */
  maxTransactions?: number;
  /** When a staged handler has this many unprocessed messages, it stops pulling from NATS. Default 20,000. */
  maxBacklog?: number;
  /** How long consumed inbox rows and sent outbox rows are kept. Deduplication works for this long. Default `'7d'`. */
  retention?: Duration;
  /** Move rows to archive tables after `retention`, instead of deleting them. */
  archive?: boolean;
  /** Set `false` to not hold a connection for LISTEN, which does not work through a transaction pooler. */
  listen?: boolean;
  /** How often the tables are polled when no notification arrives. Default `'1s'`. */
  pollInterval?: Duration;
}

/** @internal The options, checked and with their defaults. */
export type SqlSettings = Required<Omit<JetStreamSqlOptions, 'retention' | 'pollInterval'>> & {
  retention: number;
  pollInterval: number;
};

const fields: Record<keyof JetStreamSqlOptions, check.Check> = {
  database: check.isSecret(
    'an adapter, such as pgDatabase(pool) or typeOrmDatabase(dataSource), and not the client itself',
    isAdapter,
  ),
  schema: checkSchema,
  migrate: check.boolean,
  maxTransactions: check.wholeNumber(1),
  maxBacklog: check.wholeNumber(1),
  retention: check.duration(100, 3650 * DAY),
  archive: check.boolean,
  listen: check.boolean,
  pollInterval: check.duration(10, DAY),
};

/** @internal */
export function toSqlSettings(options: JetStreamSqlOptions): SqlSettings {
  const refuse = (problems: string[]): void => refuseIfAny(problems.map((problem) => `JetStreamSqlModule: ${problem}`));
  refuse(check.object(fields, ['database'])(options, ''));
  const { database } = options;
  const { poolSize = 10 } = database;
  refuse(check.wholeNumber(1)(poolSize, 'database.poolSize'));
  const listen = (options.listen ?? true) && database.listen !== undefined;
  // One connection is always left for the relay and for handlers' queries outside their transactions.
  const most = Math.max(1, poolSize - (listen ? 2 : 1));
  const { maxTransactions = Math.floor(poolSize / 2) } = options;
  if (maxTransactions > most && poolSize > 1) {
    refuse([
      `\`maxTransactions\` is ${maxTransactions}, so handlers could take all of the pool's ${poolSize} connections ` +
        `and wait for each other. Set it to at most ${most}, or make the pool larger.`,
    ]);
  }
  return {
    database,
    listen,
    maxTransactions: poolSize === 1 ? 1 : maxTransactions,
    schema: options.schema ?? DEFAULT_SCHEMA,
    migrate: options.migrate ?? true,
    maxBacklog: options.maxBacklog ?? 20_000,
    retention: toMillis(options.retention ?? '7d'),
    archive: options.archive ?? false,
    pollInterval: toMillis(options.pollInterval ?? '1s'),
  };
}
