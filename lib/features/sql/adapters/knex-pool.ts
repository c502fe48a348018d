import type { PgClientLike } from './driver-types.js';

/** A node-postgres client as Knex holds it. Knex drops a pooled client that has a reason in `__knex__disposed`. */
type KnexClient = Omit<PgClientLike, 'release'> & { end(): Promise<void>; __knex__disposed?: unknown };

/** @internal The part of Knex, on which MikroORM 6 runs, that the adapter uses. */
export interface Knex {
  readonly client: {
    readonly driverName: string;
    readonly pool?: { readonly max: number };
    acquireConnection(): Promise<KnexClient>;
    acquireRawConnection(): Promise<KnexClient>;
    releaseConnection(client: KnexClient): unknown;
  };
  transaction(container: null, config: object): Promise<unknown>;
}

/** @internal Its `client.acquireConnection` returns the transaction's own connection. */
export interface KnexTransaction extends Knex {
  /** Set for a savepoint. */
  readonly parentTransaction?: KnexTransaction;
  isCompleted(): boolean;
}

/** @internal Takes a client from Knex's pool, with a `release` like that of pg's pool. */
export async function borrowFrom({ client: pool }: Knex): Promise<PgClientLike> {
  const client = await pool.acquireConnection();
  const release = (destroy?: boolean): void => {
    if (destroy) {
      client.__knex__disposed ??= 'The connection was closed, because it was read-only or its state was not known';
      void client.end();
    }
    pool.releaseConnection(client);
  };
  return Object.assign(client, { release });
}

/** @internal Opens a client outside Knex's pool, which would log an error when the client is closed. */
export async function connectBeside({ client: pool }: Knex): Promise<PgClientLike> {
  const client = await pool.acquireRawConnection();
  return Object.assign(client, { release: () => void client.end() });
}
