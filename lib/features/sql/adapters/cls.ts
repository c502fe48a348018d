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
  run<T>(options: object, work: () => T): T;
  runWith<T>(store: object, work: () => T): T;
}

type Store = Record<symbol, unknown>;

const ISOLATION_LEVEL = /^(?:(read) ?((?:un)?committed)|(repeatable) ?(read)|(serializable))$/i;

/** For each host, the nearest store that names a transaction or none. It is set only inside the transport's. */
const openTransactions = new WeakMap<TransactionHost, AsyncLocalStorage<Store>>();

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
      return open.run(store, () => cls.runWith(store, () => work(tx)));
    });
  return {
    clsHosts: [...(database.clsHosts ?? []), txHost],
    isOn: database.isOn?.bind(database),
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
 * Makes the host find the surrounding transaction in a CLS store that says nothing about transactions. `ClsGuard` and
 * `ClsInterceptor` start such a store inside the transport's transaction.
 */
function followIntoNewContexts(host: TransactionHost): AsyncLocalStorage<Store> {
  const { cls, transactionInstanceSymbol: txKey } = host;
  const open = new AsyncLocalStorage<Store>();
  const get: ClsService['get'] = (key) =>
    key === txKey && !(key in Object(cls.get())) ? open.getStore()?.[key] : cls.get(key);
  // The host starts a store of its own to leave or replace the transaction. New stores inside it follow that one.
  const run: ClsService['run'] = (options, work) =>
    cls.run(options, () =>
      open.getStore() ? open.run(Object.assign(cls.get() as Store, { [txKey]: get(txKey) }), work) : work(),
    );
  host.cls = Object.create(cls, { get: { value: get }, run: { value: run } }) as ClsService;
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
