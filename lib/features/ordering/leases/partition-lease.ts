import { setMaxListeners } from 'node:events';
import type { Clock } from '../../../util/clock.js';
import { retryUntilSuccess } from '../../../util/retry.js';

/** Thrown out of whatever was under way when a partition was lost. It is no failure, and is not reported. */
export class PartitionLost extends Error {
  override name = 'AbortError';

  constructor() {
    super('This worker has lost the lease on the partition');
  }
}

/**
 * One worker's right to one partition. It is safe while the lease is fresh, in doubt while the lease cannot be renewed,
 * and lost for good once another worker is seen to have taken it. While in doubt, nothing is started or written.
 */
export class PartitionLease {
  private readonly loss = new AbortController();
  private readonly doubting: (() => void)[] = [];

  constructor(
    private readonly lease: { readonly isSafe: boolean },
    private readonly clock: Clock,
    private readonly onError: (error: Error) => void,
  ) {
    setMaxListeners(0, this.loss.signal);
  }

  get isSafe(): boolean {
    return !this.isLost && this.lease.isSafe;
  }

  get isLost(): boolean {
    return this.loss.signal.aborted;
  }

  get lost(): AbortSignal {
    return this.loss.signal;
  }

  renewed(): void {
    for (const resolve of this.doubting.splice(0)) resolve();
  }

  lose(): void {
    this.loss.abort();
    this.renewed();
  }

  /** @throws PartitionLost */
  async whenSafe(): Promise<void> {
    while (!this.isSafe) {
      if (this.isLost) throw new PartitionLost();
      await new Promise<void>((resolve) => this.doubting.push(resolve));
    }
  }

  /**
   * Makes the call until it succeeds, each time only if it is safe.
   * @throws PartitionLost
   */
  async retryUntilSuccess<T>(call: () => Promise<T>): Promise<T> {
    const report = (error: Error): unknown => this.isLost || this.onError(error);
    const result = await retryUntilSuccess(this.clock, this.lost, report, () =>
      this.isSafe ? call() : this.whenSafe().then(call),
    );
    if (!result) throw new PartitionLost();
    return result.value;
  }
}
