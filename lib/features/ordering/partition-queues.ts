import type { Outcome } from '../../core/delivery/delivery.js';
import type { PartitionJob } from './job-runner.js';
import type { KeyQueuePorts } from './keys/key-queue-ports.js';
import { KeyQueues } from './keys/key-queues.js';
import type { PartitionLease } from './leases/partition-lease.js';

/** Decides when each job of one partition runs. `KeyQueues` describes the members that have no comment here. */
export interface PartitionQueues {
  readonly heldByWaiting: number;
  readonly isWorking: boolean;
  readonly hasKeysToLoad: boolean;
  isFull(): boolean;
  open(): Promise<void>;
  add(key: string, job: PartitionJob): void;
  /** Looks for what an operator has changed. It is called at each heartbeat and each nudge. */
  check(): void;
  resume(): void;
  /** Runs a redriven dead letter once, or returns `undefined` if it stops first. By default, it runs between two attempts. */
  runRedriven?(key: string, job: PartitionJob): Promise<Outcome | undefined>;
  stop(): Promise<void>;
}

export interface QueueParts {
  readonly ports: KeyQueuePorts<PartitionJob> & {
    /** Acks without waiting for the confirmation. Returns false, and does nothing, if the lease is not safe. */
    sendAck(job: PartitionJob): boolean;
  };
  readonly partition: number;
  readonly ownership: Pick<PartitionLease, 'retryUntilSuccess'>;
  /** Asks the server whether an operator has paused the partition's consumer. */
  isPaused(): Promise<boolean>;
  /** Restarts the partition, because its queues cannot continue. */
  readonly failed: (error: unknown) => void;
}

export type CreateQueues = (parts: QueueParts) => PartitionQueues;

export const orderedQueues: CreateQueues = ({ ports, failed }) => new KeyQueues(ports, failed);
