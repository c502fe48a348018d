import { IdleWaiters } from '../../../util/idle-waiters.js';
import type { Job, KeyQueuePorts, BlockedKey } from './key-queue-ports.js';
import { KeyQueue } from './key-queue.js';

/** The queues of one partition's keys. A key with nothing to do and no backlog takes no memory. */
export class KeyQueues<J extends Job> {
  private readonly queues = new Map<string, KeyQueue<J>>();
  private readonly running = new Set<KeyQueue<J>>();
  private readonly isCrowded = (): boolean => this.heldByWaiting > this.ports.policy.maxHeldByAll;
  private readonly idle = new IdleWaiters(() => this.running.size === 0);
  private stopped = false;

  constructor(
    private readonly ports: KeyQueuePorts<J>,
    /** Called when a queue cannot continue. It is then unsafe for the other queues to continue. */
    private readonly failed: (error: unknown) => void,
  ) {}

  /** How many keys are parked or waiting. */
  get blocked(): number {
    let count = this.queues.size - this.running.size;
    for (const queue of this.running) if (queue.isWaiting) count++;
    return count;
  }

  /** True if any key is working, rather than parked or waiting for a retry or a version. */
  get isWorking(): boolean {
    for (const queue of this.running) if (!queue.isWaiting) return true;
    return false;
  }

  get hasParkedKeys(): boolean {
    for (const queue of this.queues.values()) if (queue.blockedKey?.state === 'parked') return true;
    return false;
  }

  /** How many of the consumer's messages belong to keys that are waiting. */
  get heldByWaiting(): number {
    let count = 0;
    for (const queue of this.running) if (queue.isWaiting) count += queue.held;
    return count;
  }

  /** Jobs must be added in stream order, and only after every blocked key of the partition has been restored. */
  add(key: string, job: J): void {
    if (this.stopped) return this.ports.handBack(job);
    const queue = this.queueOf(key);
    queue.add(job);
    this.start(queue);
  }

  /** Takes a blocked key that an earlier owner left. The key does not run until `resumeAll`. */
  restore(key: string, blockedKey: BlockedKey): void {
    this.queueOf(key).adoptBlockedKey(blockedKey);
  }

  /** Takes a blocked key's record, which an operator may have changed. */
  update(key: string, blockedKey: BlockedKey): void {
    const queue = this.queues.get(key);
    if (queue?.blockedKey) queue.adoptBlockedKey(blockedKey);
  }

  resumeAll(): void {
    for (const queue of this.queues.values()) this.start(queue);
  }

  /** Lets running jobs end, and hands back the others. */
  async stop(): Promise<void> {
    this.stopped = true;
    for (const queue of this.queues.values()) queue.stop();
    await this.idle.wait();
    for (const queue of this.queues.values()) queue.handBackAll();
  }

  private queueOf(key: string): KeyQueue<J> {
    let queue = this.queues.get(key);
    if (!queue) {
      queue = new KeyQueue(key, this.ports, this.isCrowded);
      this.queues.set(key, queue);
    }
    return queue;
  }

  private start(queue: KeyQueue<J>): void {
    if (this.stopped || !queue.hasWork || this.running.has(queue)) return;
    this.running.add(queue);
    queue.run().then(
      () => this.ended(queue),
      (error: unknown) => {
        queue.stop();
        this.failed(error);
        this.ended(queue);
      },
    );
  }

  private ended(queue: KeyQueue<J>): void {
    this.running.delete(queue);
    // A job may have arrived since the queue's loop ended.
    this.start(queue);
    if (queue.isEmpty && !this.running.has(queue)) this.queues.delete(queue.key);
    this.idle.check();
  }
}
