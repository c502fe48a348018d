import { setMaxListeners } from 'node:events';
import type { Clock } from '../../../util/clock.js';
import { retryUntilSuccess } from '../../../util/retry.js';

/** Ends the work that was in progress when a partition was lost. It is not a failure, and is not reported. */
export class PartitionLost extends Error {
  override name = 'AbortError';

  constructor() {
    super('This worker has lost the lease on the partition');
  }
}

/**
 * One worker's right to run one partition. The lease is safe while it is fresh, in doubt while it cannot be renewed,
 * and permanently lost once another worker is seen to own the partition. While it is in doubt, nothing starts and
 * nothing is written.
 */
export class PartitionLease {
  private readonly loss = new AbortController();
  private readonly waitingForRenewal: (() => void)[] = [];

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
    for (const resolve of this.waitingForRenewal.splice(0)) resolve();
  }

  lose(): void {
    this.loss.abort();
    this.renewed();
  }

  /** @throws PartitionLost */
  async whenSafe(): Promise<void> {
    while (!this.isSafe) {
      if (this.isLost) throw new PartitionLost();
      await new Promise<void>((resolve) => this.waitingForRenewal.push(resolve));
    }
  }

  /**
   * Repeats the call until it succeeds. Each try waits until the lease is safe.
   * @throws PartitionLost
   */
  async retryUntilSuccess<T>(call: () => Promise<T>): Promise<T> {
    const report = (error: Error): void => {
      if (!this.isLost) this.onError(error);
    };
    const result = await retryUntilSuccess(this.clock, this.lost, report, () =>
      this.isSafe ? call() : this.whenSafe().then(call),
    );
    if (!result) throw new PartitionLost();
    return result.value;
  }
}
