import { LeavesTransaction } from '../database.js';
import type { Knex, KnexTransaction } from './knex-pool.js';

/** @internal The part of MikroORM's `EntityManager` that the adapter uses. */
export interface EntityManager {
  /** True if it passes its calls to the entity manager of the current context. */
  readonly useContext: boolean;
  transactionContext?: KnexTransaction | undefined;
  fork(options?: object): EntityManager;
  getConnection?: (type?: 'write') => { getKnex(): Knex };
  getTransactionContext?(): KnexTransaction | undefined;
  resetTransactionContext: () => void;
  transactional<T>(work: (em: EntityManager) => Promise<T>): Promise<T>;
  flush(): Promise<void>;
}

const REFUSED = { value: refuse };

/** @internal Keeps `em`, and each of its forks that joins `transaction`, from silently leaving that transaction. */
export function keepIn(transaction: KnexTransaction, em: EntityManager): void {
  const isJoined = (): boolean => isWithin(transaction, em.transactionContext);
  const { getConnection, resetTransactionContext } = em;

  // The connection refuses these, because the injected entity manager runs its own `begin` on this one's connection.
  em.getConnection = (type) => {
    const connection = getConnection!.call(em, type);
    if (!isJoined()) return connection;
    return Object.create(connection, { begin: REFUSED, commit: REFUSED, rollback: REFUSED }) as typeof connection;
  };

  // MikroORM calls this for as long as REQUIRES_NEW or NOT_SUPPORTED work runs. Other writes would then commit alone.
  em.resetTransactionContext = () => {
    if (!isJoined()) resetTransactionContext.call(em);
  };

  // A fork is built with the `constructor` of the current entity manager.
  em.constructor = new Proxy((Object.getPrototypeOf(em) as object).constructor, {
    construct(manager, args): EntityManager {
      const fork = Reflect.construct(manager, args) as EntityManager;
      // The forks of `@CreateRequestContext()` and `@EnsureRequestContext()` have no transaction, and nothing flushes
      // them. A view of `em` shares its transaction and its identity map, and takes the fork's settings.
      if (fork.useContext && em.transactionContext) return Object.create(em) as EntityManager;
      keepIn(transaction, fork);
      return fork;
    },
  });
}

function isWithin(transaction: KnexTransaction, inner: KnexTransaction | undefined): boolean {
  return inner !== undefined && (inner === transaction || isWithin(transaction, inner.parentTransaction));
}

function refuse(): never {
  throw new LeavesTransaction(
    'Do not call em.begin(), em.commit() or em.rollback() in a handler: the transport ends its transaction. Use ' +
      'em.transactional() for a nested one.',
  );
}
