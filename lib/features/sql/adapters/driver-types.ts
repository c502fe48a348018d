// The adapters describe pg and TypeORM by shape, so that the package depends on neither.

/** What is used of pg's `PoolClient`. */
export interface PgClientLike {
  /** Runs a statement. */
  query(sql: string, params?: string[]): Promise<{ rows: unknown[] }>;
  /** Gives the client back, or destroys it. */
  release(destroy?: boolean): void;
  /** Adds a listener. */
  on(event: 'error' | 'notification', listener: (event: never) => void): unknown;
  /** Removes a listener. */
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** What is used of pg's `Pool`. */
export interface PgPoolLike extends Pick<PgClientLike, 'query'> {
  /** Lends a client. */
  connect(): Promise<PgClientLike>;
  /** Adds a listener. */
  on(event: 'error', listener: (error: Error) => void): unknown;
  /** The pool's settings. */
  readonly options: { readonly max?: number | undefined };
  /** How many clients it has. */
  readonly totalCount: number;
}

/** What is used of TypeORM's `EntityManager`. */
export interface TypeOrmManagerLike {
  /** Runs a statement. */
  query(sql: string, params?: string[]): Promise<unknown>;
}

/** What is used of TypeORM's `DataSource`. */
export interface TypeOrmDataSourceLike extends TypeOrmManagerLike {
  /** Runs work in a transaction. */
  transaction<T>(work: (manager: TypeOrmManagerLike) => Promise<T>): Promise<T>;
  /** Makes a `QueryRunner`, which holds one connection. */
  createQueryRunner?(): object;
  /** Its settings. */
  readonly options: { type: string; poolSize?: number | undefined; extra?: { max?: number } };
  /** Its driver, which holds the pool. */
  readonly driver: object;
}
