import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import type { Clock } from '../../../util/clock.js';

/** One message of a key. */
export interface Job {
  /** The job's place among the key's messages: its version, or else its sequence in the partition stream. */
  readonly order: number;
  /** The job's backlog entry. It is set once the job is in the backlog, and the consumer will not redeliver it. */
  entry?: number | undefined;
  /** Set if the job's backlog entry cannot be read. Such a job must not run, and it parks its key. */
  readonly corrupt?: Error;
}

/** The record that a key has a durable backlog. It is written before the first entry and removed after the last. */
export interface BlockedKey {
  readonly revision: number;
  /** A `waiting` key continues by itself. A `parked` key waits for an operator. */
  readonly state: 'waiting' | 'parked';
  /** The version at which a versioned key continues. An operator raises it by discarding that version. */
  readonly next?: number | undefined;
  /** True if an operator chose not to wait for version `next`. A later gap is waited for and reported as usual. */
  readonly acceptsGap?: boolean | undefined;
}

export interface Parking {
  readonly order: number;
  readonly next: number | undefined;
  readonly reason: DeadLetterReason;
  readonly error: Error;
}

export interface KeyQueuePolicy {
  readonly onExhausted: 'park' | 'skip';
  readonly versioned:
    { readonly first: number; readonly gapTimeout: number; readonly onGap: 'park' | 'skip' } | undefined;
  /** How many messages a key may hold in the ack window while it waits. */
  readonly maxHeld: number;
  /** How many messages all waiting keys may hold together. */
  readonly maxHeldByAll: number;
}

/** Every side effect of a key's queue. A call rejects only when this worker has given up the partition. */
export interface KeyQueuePorts<J extends Job> {
  readonly clock: Clock;
  readonly policy: KeyQueuePolicy;
  readonly store: KeyQueueStore<J>;
  /** Runs the handler once. */
  attempt(key: string, job: J): Promise<Outcome>;
  /** Resolves once the server has confirmed the ack. */
  ack(job: J): Promise<void>;
  handBack(job: J): void;
  deadLetter(job: J, outcome: Outcome & { kind: 'terminate' }): Promise<void>;
  /** Reports a job's outcome. Without an outcome, the job was moved to the backlog to wait. */
  report(key: string, job: J, outcome?: Outcome): void;
  /** Returns a function that tells whether every message now in the partition has reached its key's queue. */
  catchUpCheck(): Promise<() => boolean>;
  reportGap(error: Error): void;
  onWaiting(): void;
}

/** The durable state of the key queues. */
export interface KeyQueueStore<J extends Job> {
  /** Returns the next version that the key expects, or `undefined` if the key has never run. */
  readPosition(key: string): Promise<number | undefined>;
  writePosition(key: string, next: number): Promise<void>;
  /** Writes the key's record: `parked` if there is a `parking`, and otherwise `waiting`. */
  block(key: string, parking?: Parking, failed?: J): Promise<BlockedKey>;
  unblock(blockedKey: BlockedKey): Promise<void>;
  /** Adds the job to the backlog, unless a job of the same order is already there. Returns the entry. */
  append(key: string, job: J): Promise<number>;
  /** Returns the first job that was added to the backlog after that entry. */
  after(key: string, entry: number): Promise<J | undefined>;
  find(key: string, order: number): Promise<J | undefined>;
  remove(job: J): Promise<void>;
}
