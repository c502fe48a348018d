import type { ConsumerState, Feed, FeedListener } from '../../broker/broker.js';
import type { SubjectPattern } from '../../util/subject.js';
import type { Codec } from '../delivery/codec.js';
import type { ConsumerParts, Intake } from '../delivery/consumer.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Pipeline } from '../delivery/pipeline.js';
import type { Scheduler } from '../delivery/scheduler.js';
import type { Steps } from '../delivery/stages.js';
import type { AttemptRecords } from '../retries/attempt-history.js';

/** What the steps need to know about the consumer. Times are in milliseconds. */
export interface ConsumerLimits {
  readonly ackWait: number;
  readonly maxAckPending: number;
  /** `Infinity` unless it is a bound consumer with `max_deliver`. */
  readonly maxDeliver: number;
  readonly backoff?: readonly number[] | undefined;
  /** Where attempts are counted. Default: the service's bucket. */
  readonly attempts?: AttemptRecords | undefined;
}

/**
 * Returns true if the server counts a hand-back against `max_deliver`, so that a message must wait inside the worker.
 */
export function countsDeliveries({ maxDeliver }: ConsumerLimits): boolean {
  return maxDeliver < Infinity;
}

/** Where a worker's messages come from: a consumer on the server, or a database table. */
export type Source = ConsumerLimits &
  ConsumerParts['supervisor'] & {
    readonly name: string;
    /** A table has no state. */
    readonly state?: ConsumerState;
    open(listener: FeedListener, isBusy: () => boolean): Feed;
    close(): void;
  };

/** Backpressure: caps how many more messages are pulled. */
export interface Room {
  readonly demand: Intake['demand'];
  /** Calls `wake` when the cap rises. */
  onGrowth(wake: () => void): void;
  /** Calls `cancel` when even the messages that are already requested are not wanted. */
  onClosed?(cancel: () => void): void;
}

/** Returns a room that allows only what each of these allows. */
export function joinRooms(rooms: readonly Room[]): Room | undefined {
  if (rooms.length <= 1) return rooms[0];
  return {
    demand: (held, requested) => Math.min(...rooms.map((room) => room.demand(held, requested))),
    onGrowth: (wake) => rooms.forEach((room) => room.onGrowth(wake)),
    onClosed: (cancel) => rooms.forEach((room) => room.onClosed?.(cancel)),
  };
}

/** What a worker does with its messages. */
export interface Work {
  readonly pattern: SubjectPattern;
  readonly codec: Codec | undefined;
  readonly concurrency: number;
  readonly prefetch: number;
  /** The worker adds the `concurrency` step. */
  readonly steps: Steps;
  /** Runs inside all steps. */
  readonly handle: Pipeline;
  readonly room?: Room;
  /** Makes the chosen messages stop waiting in a step and return a hand-back, because their partition is stopping. */
  readonly handBackWaiting?: (chosen: (held: HeldMessage) => boolean) => void;
  /** Is called when the byte budget allows no more than these messages. They must stop waiting for others. */
  readonly outOfBytes?: (messages: readonly HeldMessage[]) => void;
  /** Another worker's scheduler, if the two share one concurrency limit. */
  readonly scheduler?: Scheduler;
  readonly settled?: ConsumerParts['settled'];
  /** Runs at shutdown, once every message is settled. It must not reject. */
  readonly drained?: () => Promise<void>;
  readonly close?: () => void;
}
