import { JetStreamConfigurationError } from '../../core/errors.js';
import { ASSERT_TRANSACTION, LeavesTransaction } from './database.js';
import { migrationStatements, SCHEMA_VERSION } from './schema.js';
import { lockKey, READ_COMMITTED, type Sql } from './sql.js';
import { hasState, reasonOf, SqlState } from './sql-state.js';

const ISOLATION = "current_setting('transaction_isolation') as isolation";

/**
 * Checks the database, and migrates the tables unless `migrate` is false. A newer release's tables are used unchanged.
 */
export async function prepareDatabase(sql: Sql): Promise<void> {
  const { schema, migrate } = sql.settings;
  const version = await explained('the database could not be read', async () => {
    await checkServer(sql);
    await checkTransactions(sql);
    return versionOf(sql);
  });
  if (version >= SCHEMA_VERSION) return;
  const byHand = `the SQL of migrationSql({ schema: '${schema}', from: ${version} })`;
  if (!migrate) {
    const state = version === 0 ? 'has no tables' : `has tables of version ${version}, and ${SCHEMA_VERSION} is needed`;
    throw new JetStreamConfigurationError(
      `JetStreamSqlModule: the schema ${schema} ${state}. Run ${byHand}, or leave out \`migrate: false\`.`,
    );
  }
  await explained(
    `the tables in the schema ${schema} could not be created`,
    () => migrateUnderLock(sql),
    ` If this role lacks the permission, use another role to run ${byHand}.`,
  );
}

async function checkServer(sql: Sql): Promise<void> {
  const [server] = await sql.query<{ encoding: string; isolation: string }>(
    `select current_setting('server_encoding') as encoding, ${ISOLATION}`,
    [],
  );
  if (!server?.encoding) throw new Error("the adapter's query() must resolve to an array of rows, each an object");
  if (!['UTF8', 'SQL_ASCII'].includes(server.encoding)) {
    throw new Error(`its encoding is ${server.encoding}, which cannot hold every subject and header. Use UTF8`);
  }
  sql.isStricterByDefault = server.isolation !== 'read committed';
}

/**
 * Checks inside a transaction, because an adapter's own isolation level, such as TypeORM's `isolationLevel`, shows only
 * there.
 */
async function checkTransactions(sql: Sql): Promise<void> {
  const warn = (message: string): void => sql.context.notifier.log('warn', `JetStreamSqlModule: ${message}`);
  try {
    const [level] = await sql.transaction(async (tx) => {
      await sql.query(ASSERT_TRANSACTION, [], tx);
      return sql.query<{ isolation: string }>(`select ${ISOLATION}`, [], tx);
    });
    if (level!.isolation === 'read committed') return;
    await sql.transaction((tx) => sql.query(READ_COMMITTED, [], tx));
    sql.isStricterByDefault = true;
  } catch (error) {
    if (error instanceof LeavesTransaction) throw error;
    if (hasState(error, SqlState.noTransaction)) {
      warn(
        "the adapter's query() does not run in the `tx` that it is given, so messages can be lost. Fix the adapter.",
      );
    } else if (hasState(error, SqlState.activeTransaction)) {
      warn(
        'the adapter runs a query at the start of each transaction, so the relay cannot switch to READ COMMITTED and ' +
          'may publish a row twice. Make READ COMMITTED the isolation level of the adapter, or leave that query out.',
      );
    } else {
      warn(
        `the adapter's transactions could not be checked: ${reasonOf(error)}. Unless they use READ COMMITTED, the ` +
          'relay may publish a row twice.',
      );
    }
  }
}

async function versionOf(sql: Sql, tx?: unknown): Promise<number> {
  const found = await sql.query(
    "select tablename::text from pg_catalog.pg_tables where schemaname = $1::text and tablename = 'njs_migrations'",
    [sql.settings.schema],
    tx,
  );
  if (found.length === 0) return 0;
  const [row] = await sql.query<{ version: string | null }>(
    `select max(version)::text as version from ${sql.tables.migrations}`,
    [],
    tx,
  );
  return Number(row!.version);
}

function migrateUnderLock(sql: Sql): Promise<void> {
  const { schema } = sql.settings;
  return sql.transaction(async (tx) => {
    await sql.query("select set_config('lock_timeout', '60s', true)", [], tx);
    await sql.query(`select pg_advisory_xact_lock(${lockKey('migrate', schema)})::text`, [], tx);
    for (const statement of migrationStatements(schema, await versionOf(sql, tx))) await sql.query(statement, [], tx);
  });
}

async function explained<T>(what: string, work: () => Promise<T>, fix = ''): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    throw new JetStreamConfigurationError(`JetStreamSqlModule: ${what}: ${reasonOf(cause)}.${fix}`, { cause });
  }
}
