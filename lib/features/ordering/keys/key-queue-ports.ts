import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import type { Clock } from '../../../util/clock.js';

/** One message of a key. */
export interface Job {
  /** Its place among the key's messages: its version, or else its sequence in the partition stream. */
  readonly order: number;
  /** Set once it lies in the key's durable backlog, and is no longer the consumer's to deliver. */
  entry?: number | undefined;
  /** Set if its backlog entry cannot be read. It must not run, and parks its key. */
  readonly corrupt?: Error;
}

/** Says that a key has a durable backlog. It is written before the first entry and removed after the last. */
export interface BlockedKey {
  readonly revision: number;
  /** `waiting` goes on by itself; `parked` waits for an operator. */
  readonly state: 'waiting' | 'parked';
  /** The version at which a versioned key goes on. An operator raises it by discarding that one. */
  readonly next?: number | undefined;
  /** An operator has said not to wait for that version. Any later gap gets its own wait and its own report. */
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
  /** And how many all waiting keys may, together. */
  readonly maxHeldByAll: number;
}

/** All that a key's lane does to the world. A call rejects only when the partition has been given up. */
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
  /** The job is over, or with no outcome, is put aside to wait. */
  report(key: string, job: J, outcome?: Outcome): void;
  /** Gives a test for whether everything that is in the partition now has reached its lane. */
  horizon(): Promise<() => boolean>;
  reportGap(error: Error): void;
  beganWaiting(): void;
}

/** What lanes keep durably. */
export interface KeyQueueStore<J extends Job> {
  /** The next version that the key expects, if it has ever run. */
  readPosition(key: string): Promise<number | undefined>;
  writePosition(key: string, next: number): Promise<void>;
  mark(key: string, parking?: Parking, failed?: J): Promise<BlockedKey>;
  unmark(mark: BlockedKey): Promise<void>;
  /** Adds to the backlog, unless that has a job of the same order, and gives the entry. */
  append(key: string, job: J): Promise<number>;
  /** The backlog's first job after that entry, in the order in which they were added. */
  after(key: string, entry: number): Promise<J | undefined>;
  find(key: string, order: number): Promise<J | undefined>;
  remove(job: J): Promise<void>;
}
