import { sleep } from '../../../util/clock.js';
import type { Job, KeyQueuePorts } from './key-queue-ports.js';

const CHECK_INTERVAL = 250;
/** After this many checks without a new message, the last message may have been removed, so it is looked up again. */
const IDLE_CHECKS = 8;

type CatchUpPorts = Pick<KeyQueuePorts<Job>, 'clock' | 'lastSequence' | 'admittedUpTo' | 'mayPull'>;

/**
 * Tells keys when the worker has read every message that was published before their gap timed out, because the missing
 * version may be among those. One check serves all keys that were due when it began.
 */
export class CatchUp {
  /** Every message that was published before this time has reached its key's queue. */
  private doneUpTo = -Infinity;
  private served = new Set<() => void>();
  private next = new Set<() => void>();
  private isRunning = false;
  private readonly stopping = new AbortController();

  constructor(
    private readonly ports: CatchUpPorts,
    private readonly failed: (error: unknown) => void,
  ) {}

  /**
   * True while a key waits for a check. The partition must then pull, whatever the number of waiting keys. Even the
   * look-up of the last message can need that, because a copy at its size limit waits for its readers.
   */
  get needsMessages(): boolean {
    return this.served.size + this.next.size > 0;
  }

  hasPassed(time: number): boolean {
    return time < this.doneUpTo;
  }

  /** Calls back once all messages published by now have reached their queues, unless the result is called first. */
  wait(callback: () => void): () => void {
    const { needsMessages } = this;
    this.next.add(callback);
    if (!needsMessages) this.ports.mayPull();
    if (!this.isRunning) this.run().catch(this.failed);
    return () => void (this.next.delete(callback) || this.served.delete(callback));
  }

  stop(): void {
    this.stopping.abort();
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    while (this.next.size > 0 && !this.stopping.signal.aborted) {
      this.served = this.next;
      this.next = new Set();
      const startedAt = this.ports.clock.now();
      if (!(await this.readToEnd())) continue;
      this.doneUpTo = startedAt;
      for (const callback of this.served) callback();
      this.served.clear();
    }
    this.isRunning = false;
  }

  /** Returns false if it gave up, because no key waits for the result any more. */
  private async readToEnd(): Promise<boolean> {
    const { ports } = this;
    const { signal } = this.stopping;
    let last = await ports.lastSequence();
    let idleChecks = 0;
    while (ports.admittedUpTo() < last && this.served.size > 0 && !signal.aborted) {
      const before = ports.admittedUpTo();
      await sleep(ports.clock, CHECK_INTERVAL, signal);
      if (ports.admittedUpTo() === before && ++idleChecks % IDLE_CHECKS === 0) {
        last = Math.min(last, await ports.lastSequence());
      }
    }
    return ports.admittedUpTo() >= last;
  }
}
