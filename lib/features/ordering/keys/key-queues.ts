import { IdleWaiters } from '../../../util/idle-waiters.js';
import { ReadCancelled } from './backlog.js';
import { CatchUp } from './catch-up.js';
import { KeyLoader, kindOf } from './key-loader.js';
import type { BlockedKey, Job, KeyKind, KeyQueuePorts } from './key-queue-ports.js';
import { KeyQueue, type KeyQueueParts } from './key-queue.js';
import { KeyTally } from './key-tally.js';

/**
 * How full the limit on retrying keys is when a handler stops taking new messages, which would probably fail too. It
 * leaves room for the messages that are already pulled, and for keys from the server, so that older work goes first.
 */
const PULL_BELOW = 0.8;

/** Returns true if the limit allows no new message. Unless the partition has stopped, it calls `mayPull` when that ends. */
export function stopsPulls(
  { limits, mayPull }: Pick<KeyQueuePorts<Job>, 'limits' | 'mayPull'>,
  isStopped: boolean,
): boolean {
  if (limits.keys.retry.fill() < PULL_BELOW) return false;
  if (!isStopped) limits.keys.retry.whenBelow(PULL_BELOW, mayPull);
  return true;
}

/**
 * The queues of one partition's keys. A key with nothing to do and no backlog takes no memory. Neither does a blocked
 * key that the process has no room for: it stays on the server until there is room, or until it gets a message.
 */
export class KeyQueues<J extends Job> {
  private readonly queues = new Map<string, KeyQueue<J>>();
  private readonly running = new Set<KeyQueue<J>>();
  private readonly idle = new IdleWaiters(() => this.running.size === 0);
  private readonly parts: KeyQueueParts<J> & { isStopped: boolean; isRecovering: boolean };
  private readonly tally: KeyTally;
  private readonly loader: KeyLoader;

  constructor(
    private readonly ports: KeyQueuePorts<J>,
    /** Called when a queue cannot continue. It is then unsafe for the other queues to continue. */
    private readonly failed: (error: unknown) => void,
  ) {
    const { store, limits, policy } = ports;
    this.tally = new KeyTally(limits);
    this.parts = {
      ports,
      store,
      reads: limits.reads,
      catchUp: new CatchUp(ports, failed),
      isVersioned: policy.versioned !== undefined,
      failed,
      isStopped: false,
      isRecovering: true,
      woke: (queue) => this.start(queue),
      takeRoom: (queue) => this.takeRoom(queue),
    };
    this.loader = new KeyLoader({
      store,
      limits: limits.keys,
      failed,
      isInMemory: (key) => this.queues.has(key),
      adopt: (key, blockedKey, hasRoom) => this.adopt(key, blockedKey, hasRoom),
    });
  }

  /** How many keys are in memory. */
  get size(): number {
    return this.queues.size;
  }

  /** True if any key is working, rather than parked or waiting for a retry or a version. */
  get isWorking(): boolean {
    return this.running.size > 0;
  }

  /** How many of the consumer's messages belong to keys that are waiting. */
  get heldByWaiting(): number {
    return this.tally.held;
  }

  /** True if keys that could run may be only on the server, for lack of room in memory. */
  get hasKeysToLoad(): boolean {
    return this.loader.misses('retry');
  }

  /** Returns true if so many keys wait for a retry that no new message is wanted. It calls `mayPull` when that ends. */
  isFull(): boolean {
    // A gap ends only after the messages behind it are read, so the limit must not wait for the gap.
    return !this.parts.catchUp.needsMessages && stopsPulls(this.ports, this.parts.isStopped);
  }

  /** Starts to load the blocked keys that earlier owners left. */
  open(): Promise<void> {
    return this.loader.start();
  }

  /** Jobs must be added in stream order. */
  add(key: string, job: J): void {
    if (this.parts.isStopped) return this.ports.handBack(job);
    const queue = this.queues.get(key) ?? this.create(key, !this.loader.knowsAll);
    queue.add(job);
    if (!queue.wait || queue.hasWork) this.start(queue);
    else if (!this.running.has(queue)) this.rest(queue);
  }

  /** Looks for parked keys that an operator has freed, and for records that no queue knows. */
  check(): void {
    // A key that was just parked is not counted while it waits for room in its backlog.
    const isMoving = [...this.running].some(({ isParked }) => isParked);
    if (this.tally.parked > 0 || isMoving || this.loader.misses('parked')) this.loader.findNew();
    this.loader.sweepIfDue();
  }

  /** Lets backlogs run. Call it once every message that an earlier owner left unsettled has been added. */
  resume(): void {
    if (!this.parts.isRecovering) return;
    this.parts.isRecovering = false;
    for (const queue of this.queues.values()) this.start(queue);
  }

  /** Lets running jobs end, and hands back the others. */
  async stop(): Promise<void> {
    const { parts, ports, tally } = this;
    parts.isStopped = true;
    parts.catchUp.stop();
    parts.reads.cancel(parts);
    this.loader.stop();
    ports.limits.keys.retry.cancel(ports.mayPull);
    for (const queue of this.queues.values()) {
      queue.wait?.cancel();
      tally.release(queue);
      tally.forget(queue);
    }
    await this.idle.wait();
    for (const queue of this.queues.values()) queue.close();
    this.queues.clear();
  }

  private create(key: string, needsLookUp: boolean): KeyQueue<J> {
    const queue = new KeyQueue(key, this.parts, needsLookUp);
    this.queues.set(key, queue);
    return queue;
  }

  private adopt(key: string, blockedKey: BlockedKey, hasRoom: boolean): boolean {
    if (!hasRoom && !this.queues.has(key)) return false;
    const queue = this.queues.get(key) ?? this.create(key, true);
    const wasParked = queue.isParked;
    queue.update(blockedKey);
    if (queue.wait || this.running.has(queue)) return true;
    // A freed key needs room like any other, or a redrive of many keys would bring all of them into memory.
    if (!hasRoom && wasParked && queue.blockedKey!.state === 'waiting' && queue.held === 0) {
      this.drop(queue);
      return false;
    }
    this.count(queue);
    this.start(queue);
    return true;
  }

  private count(queue: KeyQueue<J>): KeyKind {
    const { wait, blockedKey } = queue;
    const waitsFor = wait?.isForVersion ? 'gap' : 'retry';
    const kind = blockedKey && !wait ? kindOf(blockedKey) : waitsFor;
    this.tally.count(queue, kind);
    return kind;
  }

  private takeRoom(queue: KeyQueue<J>): boolean {
    if (this.parts.isStopped || this.tally.has(queue)) return true;
    this.tally.count(queue, 'retry');
    return this.ports.limits.keys.retry.fill() <= 1;
  }

  private start(queue: KeyQueue<J>): void {
    if (!queue.hasWork || this.running.has(queue)) return;
    this.running.add(queue);
    this.tally.release(queue);
    queue.run().then(
      () => this.ended(queue),
      (error: unknown) => {
        if (!(error instanceof ReadCancelled)) this.failed(error);
        this.ended(queue);
      },
    );
  }

  private ended(queue: KeyQueue<J>): void {
    this.running.delete(queue);
    // A job may have arrived since the queue's loop ended.
    if (queue.hasWork) this.start(queue);
    else if (queue.isEmpty) this.drop(queue);
    else if (!this.parts.isStopped) this.rest(queue);
    this.idle.check();
  }

  /** Decides what a parked or waiting key may keep in memory. */
  private rest(queue: KeyQueue<J>): void {
    const { tally } = this;
    const { limits, policy, mayPull } = this.ports;
    const { wait, held } = queue;
    if (queue.hasLeft) return this.drop(queue);
    tally.release(queue);
    const isOverLimit = limits.keys[this.count(queue)].fill() > 1;
    if (!wait) {
      if (isOverLimit && held === 0) this.drop(queue);
    } else if (isOverLimit) {
      queue.leave();
      tally.forget(queue);
      this.start(queue);
    } else if (held > 0) {
      if (wait.isLong || held > policy.maxHeld || tally.held + held > policy.maxHeldByAll) this.moveOut(queue);
      else tally.hold(queue, () => this.moveOut(queue));
    }
    mayPull();
  }

  private moveOut(queue: KeyQueue<J>): void {
    queue.moveOut();
    this.start(queue);
  }

  private drop(queue: KeyQueue<J>): void {
    queue.wait?.cancel();
    this.queues.delete(queue.key);
    this.loader.left(queue.key, queue.blockedKey);
    this.tally.forget(queue);
  }
}
