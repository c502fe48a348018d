import { AsyncLocalStorage } from 'node:async_hooks';
import { JetStreamConfigurationError } from '../../../core/errors.js';
import { isObject } from '../../../util/check.js';
import { show } from '../../../util/text.js';
import { isAdapter, type SqlDatabase } from '../database.js';

/** The part of `TransactionHost`, from `@nestjs-cls/transactional`, that the adapter uses. */
export interface TransactionHostLike {
  /** The current transaction, or else the client. */
  readonly tx: unknown;
  /** Returns true inside a transaction. */
  isTransactionActive(): boolean;
}

/** `TransactionHost` has no method to adopt a transaction, so the adapter uses these private fields. */
interface TransactionHost extends TransactionHostLike {
  cls: ClsService;
  /** The key of the transaction in the CLS store. */
  readonly transactionInstanceSymbol: symbol;
  readonly _options?: { readonly defaultTxOptions?: { readonly isolationLevel?: unknown } };
}

interface ClsService {
  get(key?: symbol): unknown;
  runWith<T>(store: object, work: () => T): T;
}

const ISOLATION_LEVEL = /^(?:(read) ?((?:un)?committed)|(repeatable) ?(read)|(serializable))$/i;

/** The transaction that the transport has open around the running code, for each host. */
const openTransactions = new WeakMap<TransactionHost, AsyncLocalStorage<unknown>>();

/**
 * Makes `txHost.tx` and `@Transactional()` methods join a handler's transaction. `database` still opens the transaction,
 * with the isolation level of the plugin's `defaultTxOptions`.
 *
 * @param database The adapter of the client that the plugin uses.
 *
 * @example
 * JetStreamSqlModule.forRootAsync({
 *   inject: [TransactionHost, DataSource],
 *   useFactory: (txHost: TransactionHost, dataSource: DataSource) => ({
 *     database: clsDatabase(txHost, typeOrmDatabase(dataSource)),
 *   }),
 * });
 */
export function clsDatabase(txHost: TransactionHostLike, database: SqlDatabase): SqlDatabase {
  if (!isTransactionHost(txHost)) {
    throw refusal('takes the TransactionHost of @nestjs-cls/transactional first. Inject it in forRootAsync');
  }
  if (!isAdapter(database) || database === txHost.tx) {
    throw refusal('takes an adapter second, such as prismaDatabase(prisma), and not the client itself');
  }
  if (database.isOn?.(txHost.tx) === false) {
    throw refusal("needs an adapter of the same client object as ClsPluginTransactional's, but got one of another");
  }
  const isolationLevel = isolationLevelOf(txHost);
  const open = openTransactions.get(txHost) ?? followIntoNewContexts(txHost);
  const { cls, transactionInstanceSymbol: key } = txHost;
  const transaction: SqlDatabase['transaction'] = (work) =>
    database.transaction(async (tx) => {
      if (isolationLevel) await database.query(`set transaction isolation level ${isolationLevel}`, [], tx);
      const store = { ...(cls.get() as object | undefined), [key]: tx };
      return open.run(tx, () => cls.runWith(store, () => work(tx)));
    });
  return {
    joinsCls: true,
    transaction,
    verifyingTransaction: database.transaction === database.verifyingTransaction ? transaction : undefined,
    poolSize: database.poolSize,
    query: database.query.bind(database),
    listen: database.listen?.bind(database),
    onError: database.onError?.bind(database),
  };
}

/** @internal */
export function isTransactionHost(value: unknown): value is TransactionHost {
  return isObject(value) && isObject(value.cls) && typeof value.transactionInstanceSymbol === 'symbol';
}

/**
 * Makes the host find the transport's transaction in a CLS store that says nothing about transactions. `ClsGuard` and
 * `ClsInterceptor` start such a store inside the transaction. The host's own way to leave a transaction still works,
 * because it sets the key to `undefined`.
 */
function followIntoNewContexts(host: TransactionHost): AsyncLocalStorage<unknown> {
  const { cls, transactionInstanceSymbol } = host;
  const open = new AsyncLocalStorage<unknown>();
  const get: ClsService['get'] = (key) =>
    key === transactionInstanceSymbol && !(key in Object(cls.get())) ? open.getStore() : cls.get(key);
  host.cls = Object.create(cls, { get: { value: get } }) as ClsService;
  openTransactions.set(host, open);
  return open;
}

/** Returns the level as SQL. Prisma writes `RepeatableRead`, and TypeORM `REPEATABLE READ`. */
function isolationLevelOf({ _options }: TransactionHost): string | undefined {
  const level = _options?.defaultTxOptions?.isolationLevel;
  if (level === undefined) return undefined;
  const words = typeof level === 'string' && ISOLATION_LEVEL.exec(level);
  if (!words) throw refusal(`cannot apply the isolation level ${show(level)} of \`defaultTxOptions\` in PostgreSQL`);
  return words.slice(1).filter(Boolean).join(' ');
}

function refusal(problem: string): Error {
  return new JetStreamConfigurationError(`clsDatabase ${problem}.`);
}
