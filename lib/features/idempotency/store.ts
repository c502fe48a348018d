/** The right to do one key's work. The transport never makes two calls on one claim at once. */
export interface IdempotencyClaim {
  /** Restarts the lease. Returns false if another worker has taken the key. */
  renew(): Promise<boolean>;
  /**
   * Records the key as completed for `ttl` milliseconds, even if another worker holds it. It may be retried after a
   * failure.
   */
  complete(ttl: number): Promise<void>;
  /** Frees the key, unless another worker has taken it. */
  release(): Promise<void>;
}

/** The store in which an idempotent consumer keeps its keys. The default is a NATS key-value bucket. */
export interface IdempotencyStore {
  /**
   * Atomically takes the key for `lease` milliseconds, unless it is completed or has an unexpired lease. Keys are short
   * and match `[\w.]+`. Every call must end, with a timeout if necessary.
   */
  claim(key: string, lease: number): Promise<IdempotencyClaim | 'running' | 'completed'>;
}
