import type { ConsumerConfig, StreamConfig, StreamSource } from '@nats-io/jetstream';
import type { JetStreamAddress } from './address.js';
import { BrokerError, type BrokerFailure } from './broker-error.js';
import type { CoreMessaging } from './core.js';
import type { Feed, FeedListener } from './feed.js';
import type { MessageHeaders } from './headers.js';
import type { Limits } from './limits.js';
import type { MessageHead, StoredMessage } from './messages.js';
import type { ConsumerState, StreamState } from './states.js';

export { BrokerError, type BrokerFailure };
export { ApiCode, failedWith, isStorageFull, isUnplaceable, unless } from './error-codes.js';
export type { Feed, FeedListener, PullBytes } from './feed.js';
export { type Content, type Message, type MessageHead, type StoredMessage, toHead } from './messages.js';
export type { ConsumerState, SourceState, StreamState } from './states.js';
export type { ConsumerConfig, StreamConfig, StreamSource };
export type NewStream = Partial<StreamConfig> & { name: string };
export type NewConsumer = Partial<ConsumerConfig> & { durable_name: string };

/** Returns true if the caller cannot do without this offline consumer. The server may not know its configuration. */
export type IsNeeded = (offline: { name: string; config: ConsumerConfig | undefined }) => boolean;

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

/** Everything that the transport needs from NATS. No change is sent twice, and a failure is a `BrokerError`. */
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
  /**
   * Pauses the consumer with no end time, or resumes it. With the consumer's `current` state, the server keeps the time
   * of the resume as `resumedAt`. Needs nats-server 2.11.
   */
  pauseConsumer(stream: string, name: string, paused: boolean, current?: ConsumerState): Promise<void>;
  /** Restarts delivery at that sequence, or by default at the consumer's ack floor. Needs nats-server 2.14. */
  resetConsumer(stream: string, name: string, sequence?: number): Promise<void>;
  /**
   * Sends one nak that makes an unsettled message due. The server also redelivers a message that is running, so the
   * caller must know that it is not.
   */
  redeliver(consumer: ConsumerState, sequence: number): Promise<void>;
  consume(consumer: ConsumerState, listener: FeedListener): Feed;

  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck>;
  /**
   * Sets what happens when `publish` is refused for lack of storage: `recover` decides its result. A broker
   * whose storage cannot fill up has no such method.
   */
  onStorageFull?(recover: StorageRecovery): void;
  /**
   * Like `publish`, for a write that must not take the room that `recover` makes. It is refused for lack of storage
   * if the server is full, or was a moment ago. A broker whose storage cannot fill up has no such method.
   */
  publishIfRoom?(subject: string, data: Uint8Array, headers?: MessageHeaders): Promise<PublishAck>;
  /**
   * Reads from the stream's leader, which unlike a replica is never stale. With `largest`, the most bytes that the
   * message can have, the read waits until its reply fits in `MAX_READ_BYTES`. It fails with `unsafeRead` rather
   * than risk a reply that closes a leaf node's link.
   */
  read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined>;
  /** Like `read`, for a caller that needs no payload. Across a leaf-node link, a large payload is then not sent. */
  readHead(stream: string, query: MessageQuery, largest?: number): Promise<MessageHead | undefined>;
  /** Lists the sequences of the messages in the range, in order. Only for a stream with limits retention. */
  sequences(stream: string, range: SequenceRange): Promise<number[]>;
  /** Counts the subjects that match the filter and have a message. It needs the permission for `STREAM.INFO`. */
  countSubjects(stream: string, filter: string): Promise<number>;
  /**
   * Lists the sequences that were removed between the stream's first and last message. Returns `undefined` if the
   * server's list is incomplete. It needs the permission for `STREAM.INFO`. A broker whose reads are cheap has no such
   * method.
   */
  gaps?(stream: string): Promise<{ firstSequence: number; removed: number[] } | undefined>;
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
