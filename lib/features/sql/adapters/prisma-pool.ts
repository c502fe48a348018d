import { AsyncLocalStorage } from 'node:async_hooks';
import type { PgClientLike, PgPoolLike } from './driver-types.js';

// Prisma returns a connection to its pool even after a failed ROLLBACK, and the next transaction on it then commits half
// of the failed one. It has no hook for that and keeps its pool private, so this file steps into its driver adapter.

/** @internal The part of `PrismaPg` that the adapter uses. */
export interface PrismaPg {
  readonly adapterName: string;
  /** The settings of the pool. */
  readonly config?: { readonly max?: number | undefined };
  connect(): Promise<DriverAdapter>;
}

interface DriverAdapter {
  /** The pool. */
  readonly client: PgPoolLike;
  startTransaction: (this: DriverAdapter, ...args: unknown[]) => Promise<unknown>;
  dispose(): Promise<void>;
}

type Connect = (pool: PgPoolLike) => Promise<PgClientLike>;

const nextTransaction = new AsyncLocalStorage<{ connect: Connect | undefined }>();
const intercepted = new WeakSet<DriverAdapter>();

/**
 * @internal Makes the first transaction that `start` begins get its connection from `connect`. It has no effect before
 * `interceptTransactions`.
 */
export function withConnection<T>(connect: Connect, start: () => Promise<T>): Promise<T> {
  return nextTransaction.run({ connect }, start);
}

/**
 * @internal Wraps `startTransaction` in the driver adapter's class, because a client that is already connected hides
 * its instance. Transactions outside `withConnection` run unchanged.
 */
export async function interceptTransactions(factory: PrismaPg): Promise<void> {
  // This instance only shows the class. It opens no connection.
  const sample = await withOwnPool(factory);
  await sample.dispose();
  const prototype = Object.getPrototypeOf(sample) as DriverAdapter;
  if (intercepted.has(prototype)) return;
  intercepted.add(prototype);
  const { startTransaction } = prototype;
  prototype.startTransaction = function (...args) {
    const next = nextTransaction.getStore();
    const connect = next?.connect;
    if (!connect) return startTransaction.apply(this, args);
    next.connect = undefined;
    const pool = { connect: () => connect(this.client) };
    return startTransaction.apply(Object.create(this, { client: { value: pool } }) as DriverAdapter, args);
  };
}

/**
 * @internal Opens a client outside Prisma's pool, because `$disconnect` waits for every client of that pool. Release it
 * with `destroy`, which leaves nothing to close.
 */
export async function connectBeside(factory: PrismaPg): Promise<PgClientLike> {
  return (await withOwnPool(factory)).client.connect();
}

/** Creates a driver adapter on a new pool with the same settings, even if the application has passed its own pool. */
function withOwnPool(factory: PrismaPg): Promise<DriverAdapter> {
  return (Object.create(factory, { externalPool: { value: null } }) as PrismaPg).connect();
}
