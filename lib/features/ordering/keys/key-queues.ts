import { IdleWaiters } from '../../../util/idle-waiters.js';
import type { Job, KeyQueuePorts, BlockedKey } from './key-queue-ports.js';
import { KeyQueue } from './key-queue.js';

/** One partition's keys. A key with nothing to do and no backlog takes no memory. */
export class KeyQueues<J extends Job> {
  private readonly lanes = new Map<string, KeyQueue<J>>();
  private readonly running = new Set<KeyQueue<J>>();
  private readonly isCrowded = (): boolean => this.heldByWaiting > this.ports.policy.maxHeldByAll;
  private readonly idle = new IdleWaiters(() => this.running.size === 0);
  private stopped = false;

  constructor(
    private readonly ports: KeyQueuePorts<J>,
    /** A lane could not go on, and it is not safe for any to. */
    private readonly failed: (error: unknown) => void,
  ) {}

  /** How many keys are parked or waiting. */
  get blocked(): number {
    let count = this.lanes.size - this.running.size;
    for (const lane of this.running) if (lane.isWaiting) count++;
    return count;
  }

  /** Whether a key is at work, rather than parked or waiting for a retry or a version. */
  get isWorking(): boolean {
    for (const lane of this.running) if (!lane.isWaiting) return true;
    return false;
  }

  get hasParkedKeys(): boolean {
    for (const lane of this.lanes.values()) if (lane.mark?.state === 'parked') return true;
    return false;
  }

  /** How many of the consumer's messages belong to keys that are waiting. */
  get heldByWaiting(): number {
    let count = 0;
    for (const lane of this.running) if (lane.isWaiting) count += lane.held;
    return count;
  }

  /** Jobs must be added in stream order, and only after every mark of the partition has been restored. */
  add(key: string, job: J): void {
    if (this.stopped) return this.ports.handBack(job);
    const lane = this.laneOf(key);
    lane.add(job);
    this.start(lane);
  }

  /** A mark that an earlier owner left. Its key stays at rest until `resumeAll`. */
  restore(key: string, mark: BlockedKey): void {
    this.laneOf(key).adoptMark(mark);
  }

  /** A mark that an operator may have changed. */
  update(key: string, mark: BlockedKey): void {
    const lane = this.lanes.get(key);
    if (lane?.mark) lane.adoptMark(mark);
  }

  resumeAll(): void {
    for (const lane of this.lanes.values()) this.start(lane);
  }

  /** Lets running jobs end, and hands back the others. */
  async stop(): Promise<void> {
    this.stopped = true;
    for (const lane of this.lanes.values()) lane.stop();
    await this.idle.wait();
    for (const lane of this.lanes.values()) lane.handBackAll();
  }

  private laneOf(key: string): KeyQueue<J> {
    let lane = this.lanes.get(key);
    if (!lane) this.lanes.set(key, (lane = new KeyQueue(key, this.ports, this.isCrowded)));
    return lane;
  }

  private start(lane: KeyQueue<J>): void {
    if (this.stopped || !lane.hasWork || this.running.has(lane)) return;
    this.running.add(lane);
    lane.run().then(
      () => this.ended(lane),
      (error: unknown) => {
        lane.stop();
        this.failed(error);
        this.ended(lane);
      },
    );
  }

  private ended(lane: KeyQueue<J>): void {
    this.running.delete(lane);
    // A job may have come between the end of its loop and now.
    this.start(lane);
    if (lane.isEmpty && !this.running.has(lane)) this.lanes.delete(lane.key);
    this.idle.check();
  }
}
