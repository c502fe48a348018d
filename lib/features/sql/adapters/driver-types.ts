// The adapters describe pg and TypeORM by shape, so that the package depends on neither.

/** The part of pg's `PoolClient` that the adapter uses. */
export interface PgClientLike {
  /** Runs a statement. */
  query(sql: string, params?: string[]): Promise<{ rows: unknown[] }>;
  /** Returns the client to the pool, or destroys it. */
  release(destroy?: boolean): void;
  /** Adds a listener. */
  on(event: 'error' | 'notification', listener: (event: never) => void): unknown;
  /** Removes a listener. */
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** The part of pg's `Pool` that the adapter uses. */
export interface PgPoolLike extends Pick<PgClientLike, 'query'> {
  /** Takes a client from the pool. */
  connect(): Promise<PgClientLike>;
  /** Adds a listener. */
  on(event: 'error', listener: (error: Error) => void): unknown;
  /** The pool's settings. */
  readonly options: { readonly max?: number | undefined };
  /** How many clients the pool has. */
  readonly totalCount: number;
}

/** The part of TypeORM's `EntityManager` that the adapter uses. */
export interface TypeOrmManagerLike {
  /** Runs a statement. */
  query(sql: string, params?: string[]): Promise<unknown>;
}

/** The part of TypeORM's `DataSource` that the adapter uses. */
export interface TypeOrmDataSourceLike extends TypeOrmManagerLike {
  /** Runs work in a transaction. */
  transaction<T>(work: (manager: TypeOrmManagerLike) => Promise<T>): Promise<T>;
  /** Creates a `QueryRunner`, which holds one connection. */
  createQueryRunner?(): object;
  /** The data source's settings. */
  readonly options: { type: string; poolSize?: number | undefined; extra?: { max?: number } };
  /** The data source's driver, which holds the pool. */
  readonly driver: object;
}
