import type { ConsumerConfig, ConsumerInfo, StreamConfig, StreamSource } from '@nats-io/jetstream';
import type { JetStreamAddress } from './address.js';
import { BrokerError, type BrokerFailure } from './broker-error.js';
import type { CoreMessaging } from './core.js';
import { headerBytes, type MessageHeaders } from './headers.js';
import type { Limits } from './limits.js';

export { BrokerError, type BrokerFailure };
export { ApiCode, failedWith, isStorageFull, unless } from './error-codes.js';
export type { ConsumerConfig, StreamConfig, StreamSource };
export type NewStream = Partial<StreamConfig> & { name: string };
export type NewConsumer = Partial<ConsumerConfig> & { durable_name: string };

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
  /** The number of deliveries since the consumer was created or reset. */
  deliveries: number;
  /** The server's clock when it answered, in milliseconds. */
  now: number;
  /** The time of the last delivery, in milliseconds. 0 if there was none since a leader change or a reset. */
  lastDeliveryAt: number;
  /** Like `lastDeliveryAt`, for the last ack or terminate. */
  lastSettledAt: number;
  paused: boolean;
  /** True if a worker is asking the consumer for messages. */
  isPulled: boolean;
  /** True if the consumer has replicas, so that its leader can change. */
  isReplicated?: boolean;
}

/** Returns true if the caller cannot do without this offline consumer. The server may not know its configuration. */
export type IsNeeded = (offline: { name: string; config: ConsumerConfig | undefined }) => boolean;

export interface StoredMessage {
  readonly stream: string;
  readonly sequence: number;
  /** When the server stored the message, in nanoseconds since 1970. It is text because a number would lose digits. */
  readonly storedAt: string;
  readonly subject: string;
  readonly headers: MessageHeaders;
  readonly data: Uint8Array;
}

/** A stored message without its payload. */
export interface MessageHead extends Omit<StoredMessage, 'data'> {
  /** The bytes of its payload and headers. */
  readonly size: number;
}

/** Returns the message without its payload. */
export function toHead({ stream, sequence, storedAt, subject, headers, data }: StoredMessage): MessageHead {
  return { stream, sequence, storedAt, subject, headers, size: data.length + headerBytes(headers) };
}

/** A message as one consumer delivered it. */
export interface Message extends StoredMessage {
  readonly deliveryCount: number;
  /** Counts all of the consumer's deliveries, to any worker. */
  readonly deliverySequence: number;
  /** `storedAt` as a number. It is cheaper, and exact enough to tell apart two messages with the same sequence. */
  readonly time: number;
  /** Set only for a staged message, which belongs to the epoch in which it was received. */
  readonly epoch?: number;
  /** Bytes on the wire. */
  readonly size: number;
  /** Returns the same delivery with other content. It can be settled and extended, and keeps none of the old content. */
  withContent?(content: Content): Message;
}

export type Content = Pick<Message, 'headers' | 'data' | 'size'>;

export type MessageQuery = { seq: number } | { last_by_subj: string } | { next_by_subj: string; seq: number };

export interface SequenceRange {
  readonly filter: string;
  readonly after: number;
  readonly upTo: number;
}

export interface PublishAck {
  stream: string;
  sequence: number;
  duplicate: boolean;
}

/** One consumer's part of the connection's byte budget. */
export interface PullBytes {
  /** The bytes that the consumer may always hold or request. Only these may stay requested for a long time. */
  readonly own: number;
  /** The bytes that were requested and have not arrived. The feed keeps this up to date. */
  requested: number;
  /**
   * Calls back, at once or later, with between `least` and `most` bytes. The callback must add what it uses to
   * `requested`. The returned function withdraws the request.
   */
  borrow(least: number, most: number, granted: (bytes: number) => void): () => void;
  /** Tells the budget that fewer bytes are in use. */
  freed(): void;
}

/** Receives a feed's messages, and tells the feed how many to pull. */
export interface FeedListener {
  readonly bytes: PullBytes;
  /** Returns the messages that were received and are not settled. */
  unsettled(): Message[];
  /** Returns how many more messages to pull, given how many were requested and have not arrived. */
  demand(requested: number): number;
  receive(message: Message): void;
  /** Called when messages stop because of a fault, rather than because there are none. The feed keeps trying. */
  interrupted(error: Error): void;
  resumed(): void;
  /** Makes sure that the consumer exists, as it may have been deleted. Never rejects. */
  repair(): Promise<void>;
  settlementFailed(error: Error): void;
}

/** Pulls one consumer's messages, and sends their settlements. */
export interface Feed {
  /** Tells the feed that `demand` may have risen. */
  wake(): void;
  /** Cancels the open pulls, so that `demand` is called again. */
  cancelPulls(): void;
  /** Applies the consumer's current limits and replicas. */
  reconfigure(consumer: ConsumerState): void;
  /** Restarts the message's ack wait. */
  extend(message: Message): void;
  /** Sends the ack or the terminate, and resends it until the server confirms it. `done` is told whether it did. */
  finish(message: Message, how: 'ack' | 'terminate', done?: (confirmed: boolean) => void): void;
  /** Asks for a redelivery after a delay. The nak is sent once: if it is lost, the ack wait causes the redelivery. */
  retry(message: Message, delay: number): void;
  /**
   * Stops settling and extending the messages that were delivered so far and stored before that time, in nanoseconds.
   * They may come from a deleted stream, so settling one could settle a new message with the same sequence.
   */
  disown(storedBefore: number): void;
  /** Resolves once no more messages will arrive. */
  stopPulling(): Promise<void>;
  /** How many settlements wait for the server's confirmation. */
  readonly unconfirmed: number;
  /** Returns true if the message's ack or terminate is waiting for confirmation. */
  isUnconfirmed(message: Message): boolean;
  /** Resolves once no settlement is waiting for confirmation. */
  confirmed(): Promise<void>;
  close(): void;
}

export interface ConnectionListener {
  connected(): void;
  disconnected(): void;
  failed(error: Error): void;
}

/** The calls that can be made to the JetStream system that holds an origin stream. */
export type OriginApi = Pick<
  Broker,
  'stream' | 'consumer' | 'consumers' | 'createConsumer' | 'updateConsumer' | 'pauseConsumer'
>;

/** Everything that the transport needs from NATS. Each call is tried once, and fails with a `BrokerError`. */
export interface Broker {
  /** The connected server's version. It says nothing about JetStream: use a stream's `serverVersion` for that. */
  readonly serverVersion: string;
  /**
   * A guess at JetStream's version, for when nothing can be asked: that of the stream that was read last, or else that
   * of the connected server, if it runs JetStream.
   */
  readonly likelyVersion: string | undefined;
  /** The `jetstream` option. The broker applies it, so its callers always use the subjects `$JS.API...` and `$KV...`. */
  readonly address?: JetStreamAddress | undefined;
  /** The domain of the JetStream that holds the streams, if it has one. It is known once a stream has been read. */
  readonly domain: string | undefined;
  /** The maximum size of a message in bytes, headers included. */
  readonly maxPayload: number;
  /** Core NATS requests and replies, which no stream stores. */
  readonly core: CoreMessaging;
  readonly limits: Limits;
  /** If false, the calls that create or change a stream or a lasting consumer are denied. */
  readonly mayProvision: boolean;

  connect(listener: ConnectionListener): Promise<void>;
  close(): Promise<void>;
  /** Returns the NATS client's own connection. */
  unwrap(): unknown;
  /**
   * Returns true if the NATS user may publish on the subject. Use it only for the subjects of streams, acks, pulls,
   * reads and removals.
   */
  mayPublish(subject: string): Promise<boolean>;

  /** Returns the JetStream system of another domain or account, given its API prefix. */
  external(api: string): OriginApi;

  stream(name: string): Promise<StreamState | undefined>;
  /**
   * Returns the stream's `serverVersion`, as it was up to a few seconds ago. Without a stream that this user may read,
   * it returns JetStream's version, of which the patch is not reliable, or else `likelyVersion`. It is never denied.
   */
  versionOf(stream?: string): Promise<string | undefined>;
  /** Returns the names of the streams whose subjects overlap the filter. */
  streamsFor(filter: string): Promise<string[]>;
  createStream(config: NewStream): Promise<void>;
  updateStream(config: NewStream): Promise<void>;

  consumer(stream: string, name: string): Promise<ConsumerState | undefined>;
  /** Fails as unavailable if a consumer is offline, unless `isNeeded` says that the list may leave it out. */
  consumers(stream: string, isNeeded?: IsNeeded): Promise<ConsumerState[]>;
  createConsumer(stream: string, config: NewConsumer): Promise<ConsumerState>;
  updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState>;
  deleteConsumer(stream: string, name: string): Promise<void>;
  /** Pauses the consumer with no end time, or resumes it. Needs nats-server 2.11. */
  pauseConsumer(stream: string, name: string, paused: boolean): Promise<void>;
  /** Restarts delivery at that sequence, or by default at the consumer's ack floor. Needs nats-server 2.14. */
  resetConsumer(stream: string, name: string, sequence?: number): Promise<void>;
  consume(consumer: ConsumerState, listener: FeedListener): Feed;

  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck>;
  /**
   * Sets what happens when `publish` is refused for lack of storage: `recover` decides its result. A broker
   * whose storage cannot fill up has no such method.
   */
  onStorageFull?(recover: StorageRecovery): void;
  /**
   * Reads from the stream's leader, which unlike a replica is never stale. With `largest`, the most bytes that the
   * message can have, the read waits until its reply fits in `MAX_READ_BYTES`. It fails with `unsafeRead` rather
   * than risk a reply that closes a leaf node's link.
   */
  read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined>;
  /** Like `read`, for a caller that needs no payload. Across a leaf-node link, a large payload is then not sent. */
  readHead(stream: string, query: MessageQuery): Promise<MessageHead | undefined>;
  /** Lists the sequences of the messages in the range, in order. Only for a stream with limits retention. */
  sequences(stream: string, range: SequenceRange): Promise<number[]>;
  /** Counts the subjects that match the filter and have a message. It needs the permission for `STREAM.INFO`. */
  countSubjects(stream: string, filter: string): Promise<number>;
  /** Returns false if the message was already gone. */
  remove(stream: string, sequence: number): Promise<boolean>;
  /** Removes every message below that sequence. With a filter, it removes only those that match. */
  purge(stream: string, keepFrom: number, filter?: string): Promise<void>;

  /** Sends an empty message that is not stored, and may be lost. */
  signal(subject: string): void;
  /** Calls back on each signal, until the returned function is called. */
  listen(subject: string, callback: () => void): () => void;
}

/** Handles a publish that was refused for lack of storage. It may make room and call `resend`, or throw. */
export type StorageRecovery = (
  subject: string,
  refusal: BrokerError,
  resend: () => Promise<PublishAck>,
) => Promise<PublishAck>;

/** The bytes that the replies to one connection's bulk reads may have together. The server drops it at 64 MB. */
export const MAX_READ_BYTES = 8 * 1024 * 1024;
const MAX_READS_OF_ONE_CALLER = 64;

/** Returns the size of the reply to a read, which carries the message in Base64. */
export function replyBytes(messageBytes: number): number {
  return Math.floor((messageBytes * 4) / 3);
}

/** Returns how many reads of messages of up to that size are worth starting at once. */
export function readsInFlight(largest: number): number {
  return Math.max(1, Math.min(MAX_READS_OF_ONE_CALLER, Math.floor(MAX_READ_BYTES / replyBytes(largest))));
}
