import type { ConsumerInfo, StreamConfig, StreamSource } from '@nats-io/jetstream';

/** The state of a source or a mirror, as reported by the stream that copies. */
export interface SourceState extends Pick<StreamSource, 'name' | 'external' | 'filter_subject' | 'subject_transforms'> {
  /** The messages left to copy, counted when the last message was copied. */
  lag: number;
  /** Milliseconds since the origin's last message or heartbeat; `Infinity` if there was none. */
  silence: number;
  error: string | undefined;
}

export interface StreamState {
  config: StreamConfig;
  /** When the stream was created. A server restart can change it, so compare it with `isSameStream`. */
  created: string;
  /**
   * The version of the server that holds the stream, or of its leader. A 2.10 server does not report it, so unless that
   * is the connected server, it is `2.10`, which compares as the oldest patch.
   */
  serverVersion: string;
  /**
   * Whether a leaf-node link lies between the connected server and the stream. `possible` means another cluster in the
   * same domain, which a gateway may connect instead.
   */
  link: 'none' | 'possible' | 'certain';
  messages: number;
  bytes: number;
  consumers: number;
  firstSequence: number;
  lastSequence: number;
  /** When the oldest message was stored, in milliseconds, if the stream has any. */
  firstStoredAt: number | undefined;
  /** When the stream last stored a message, even if that message has been removed. */
  lastStoredAt: number | undefined;
  /** How many messages of its sources the stream has not copied yet. */
  sourceLag: number;
  sourceError: string | undefined;
  /** The stream's sources, in no particular order, or its mirror. */
  origins: SourceState[];
  /** The server's clock, in milliseconds. */
  now: number;
}

export interface ConsumerState extends Pick<ConsumerInfo, 'name' | 'config' | 'created'> {
  stream: string;
  /** Messages not yet delivered. */
  lag: number;
  /** Messages delivered and not yet settled. */
  unsettled: number;
  /** The highest stream sequence that the consumer has delivered. */
  deliveredUpTo: number;
  /** Every message up to this stream sequence is settled. */
  settledUpTo: number;
  /** A reset returns to the message after this one. It can be below `settledUpTo`, which includes other subjects. */
  ackFloor: number;
  /** The number of deliveries since the consumer was created or reset. */
  deliveries: number;
  /** The server's clock when it answered, in milliseconds. */
  now: number;
  /** The time of the last delivery, in milliseconds. 0 if there was none since a leader change or a reset. */
  lastDeliveryAt: number;
  /** Like `lastDeliveryAt`, for the last ack or terminate. */
  lastSettledAt: number;
  paused: boolean;
  /** When the last pause ended, in milliseconds, if the server knows that. */
  resumedAt?: number | undefined;
  /** True if a worker is asking the consumer for messages. */
  isPulled: boolean;
  /** True if the consumer has replicas, so that its leader can change. */
  isReplicated?: boolean;
}
