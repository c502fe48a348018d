import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import type { Clock } from '../../../util/clock.js';
import type { Share } from '../../../util/fair-limit.js';
import type { ReadGate } from '../../../util/read-gate.js';
import type { HeldBytes } from './held-bytes.js';

/** One message of a key. */
export interface Job {
  /** The job's place among the key's messages: its version, or else its sequence in the partition stream. */
  readonly order: number;
  /** The job's backlog entry. It is set once the job is in the backlog, and the consumer will not redeliver it. */
  entry?: number | undefined;
  /** Set if the job's backlog entry cannot be read. Such a job must not run, and it parks its key. */
  readonly corrupt?: Error;
  /** The message's size in bytes. */
  readonly size: number;
  /** True if this owner has tried the job. */
  hasRun?: boolean;
  /** True if the job is from the backlog, and no worker has tried it. It then has no attempt record to read. */
  isUntried?: boolean;
  /** True if the job was the first of its backlog when an earlier owner ended. It may be what crashed that owner. */
  isInherited?: boolean;
}

/** A missing version, and when its key began to wait for it, in milliseconds. */
export interface Gap {
  readonly version: number;
  readonly since: number;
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
  /** The gap that the key waited for when the record was written, so that its timeout goes on outside memory. */
  readonly gap?: Gap | undefined;
  /** True if the record is from before this owner, and an earlier owner crashed. It is not stored. */
  readonly isInherited?: boolean;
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
  /** How many messages all waiting keys of the partition may hold together. */
  readonly maxHeldByAll: number;
}

/** What a key in memory waits for. `retry` includes a key that works through its backlog. */
export type KeyKind = 'retry' | 'gap' | 'parked';

/** What the keys of one handler may keep in memory. */
export interface KeyLimits {
  readonly keys: Readonly<Record<KeyKind, Share>>;
  readonly held: HeldBytes;
  /** How many bytes of messages the waiting keys may hold together. */
  readonly maxHeldBytes: number;
  readonly reads: ReadGate;
}

/** Every side effect of a key's queue. A call rejects only when this worker has given up the partition. */
export interface KeyQueuePorts<J extends Job> {
  readonly clock: Clock;
  readonly policy: KeyQueuePolicy;
  readonly store: KeyQueueStore<J>;
  readonly limits: KeyLimits;
  /** Runs the handler once. */
  attempt(key: string, job: J): Promise<Outcome>;
  /** Returns the clock for the job's wait for a retry, which an operator can end early. Default `clock`. */
  retryClock?(job: J): Pick<Clock, 'after'>;
  /** Drops what the job's last attempt left in memory, such as its payload and its error. */
  forgetAttempt(job: J): void;
  /** Resolves once the server has confirmed the ack. */
  ack(job: J): Promise<void>;
  handBack(job: J): void;
  deadLetter(job: J, outcome: Outcome & { kind: 'terminate' }): Promise<void>;
  /** Reports a job's outcome. Without an outcome, the job was moved to the backlog to wait. */
  report(key: string, job: J, outcome?: Outcome): void;
  /** Returns the sequence of the partition's last message. */
  lastSequence(): Promise<number>;
  /** Returns the sequence up to which every message has reached its key's queue. */
  admittedUpTo(): number;
  reportGap(error: Error): void;
  /** Is called when the partition may have room for more messages. */
  readonly mayPull: () => void;
}

/** Is asked while the server refuses a write, as it does when it has no room. Returns true to end the wait. */
export type GivesUp = () => boolean;

export interface Position {
  /** The version that the key expects, or `undefined` if the key has never run. */
  readonly next: number | undefined;
  readonly revision: number;
}

/** The durable state of the key queues. A write that takes `givesUp` returns `undefined` if it gave up. */
export interface KeyQueueStore<J extends Job> {
  readPosition(key: string): Promise<Position>;
  /** Raises the position, which was last seen at that revision. Returns the new revision. */
  writePosition(key: string, next: number, revision: number): Promise<number>;
  readBlockedKey(key: string): Promise<BlockedKey | undefined>;
  /** Returns the first few of the partition's records that were written after that revision, oldest first. */
  blockedKeysAfter(revision: number): Promise<{ found: [key: string, blockedKey: BlockedKey][]; hasMore: boolean }>;
  /** Writes the key's record as `waiting`. */
  block(
    key: string,
    waiting: Pick<BlockedKey, 'next' | 'acceptsGap' | 'gap'>,
    givesUp: GivesUp,
  ): Promise<BlockedKey | undefined>;
  /** Writes the key's record as `parked`. */
  park(key: string, parking: Parking, failed: J | undefined, givesUp: GivesUp): Promise<BlockedKey | undefined>;
  unblock(blockedKey: BlockedKey): Promise<void>;
  /** Adds the job to the backlog, unless a job of the same order is already there. Returns the entry. */
  append(key: string, job: J, givesUp: GivesUp): Promise<number | undefined>;
  /** Returns the first job that was added to the backlog after that entry. */
  after(key: string, entry: number): Promise<J | undefined>;
  /** Returns the backlog's newest entry, or 0. */
  lastEntry(key: string): Promise<number>;
  find(key: string, order: number): Promise<J | undefined>;
  remove(job: J): Promise<void>;
}
