/** The right to do one key's work. The transport never makes two calls on one claim at once. */
export interface IdempotencyClaim {
  /** Restarts the lease. False means that someone else has taken the key. */
  renew(): Promise<boolean>;
  /** Records the key as completed for `ttl` milliseconds, whoever holds it now. May be called again if it failed. */
  complete(ttl: number): Promise<void>;
  /** Frees the key, unless someone else has taken it. */
  release(): Promise<void>;
}

/** Where the idempotency guard keeps its keys. The default is a NATS key-value bucket. */
export interface IdempotencyStore {
  /**
   * Atomically takes the key for `lease` milliseconds, unless it is completed or under someone's unexpired lease.
   * Keys are short and match `[\w.]+`. Every call must end, by a timeout if need be.
   */
  claim(key: string, lease: number): Promise<IdempotencyClaim | 'running' | 'completed'>;
}
