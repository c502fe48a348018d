import type { ConsumerConfig, ConsumerInfo, StreamConfig, StreamSource } from '@nats-io/jetstream';
import { BrokerError, type BrokerFailure } from './broker-error.js';
import type { CoreMessaging } from './core.js';
import type { MessageHeaders } from './headers.js';

export { BrokerError, type BrokerFailure };
export type { ConsumerConfig, StreamConfig, StreamSource };
export type NewStream = Partial<StreamConfig> & { name: string };
export type NewConsumer = Partial<ConsumerConfig> & { durable_name: string };

/** A source or a mirror, as the stream that copies sees it. */
export interface SourceState extends Pick<StreamSource, 'name' | 'external' | 'filter_subject' | 'subject_transforms'> {
  /** As of the last message that it copied. */
  lag: number;
  /** Milliseconds since the origin's last message or heartbeat; `Infinity` if there was none. */
  silence: number;
  error: string | undefined;
}

export interface StreamState {
  config: StreamConfig;
  /** A restart can change it, so `isSameStream` compares it. */
  created: string;
  messages: number;
  bytes: number;
  firstSequence: number;
  lastSequence: number;
  /** When its oldest message was stored, in milliseconds, if it has one. */
  firstStoredAt: number | undefined;
  /** When it last stored a message, even one that is gone. */
  lastStoredAt: number | undefined;
  /** Messages of its sources that it has not copied yet. */
  sourceLag: number;
  sourceError: string | undefined;
  /** Its sources, in no order, or its mirror. */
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
  /** The highest stream sequence that it has delivered. */
  deliveredUpTo: number;
  /** Every message up to this stream sequence is settled. */
  settledUpTo: number;
  /** All of its deliveries since it was made or reset. */
  deliveries: number;
  /** The server's clock when it answered, in milliseconds, as are the next two. */
  now: number;
  /** 0 if the leader has delivered nothing since it took over or the consumer was reset. */
  lastDeliveryAt: number;
  /** The same, for acks and terminations. */
  lastSettledAt: number;
  paused: boolean;
  /** Whether a worker is asking it for messages. */
  isPulled: boolean;
  /** Whether its leader can change. */
  isReplicated?: boolean;
}

export interface StoredMessage {
  readonly stream: string;
  readonly sequence: number;
  /** When the server stored it: nanoseconds since 1970, in decimal, as a number would lose digits. */
  readonly storedAt: string;
  readonly subject: string;
  readonly headers: MessageHeaders;
  readonly data: Uint8Array;
}

/** A message as one consumer delivered it. */
export interface Message extends StoredMessage {
  readonly deliveryCount: number;
  /** Counts all of the consumer's deliveries, to any worker. */
  readonly deliverySequence: number;
  /** `storedAt` as a number: cheaper, and exact enough to tell two messages with one sequence apart. */
  readonly time: number;
  /** Set if it was staged, and so belongs to the epoch in which it was received. */
  readonly epoch?: number;
  /** Bytes on the wire. */
  readonly size: number;
}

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

/** The side of a feed that takes its messages. */
export interface FeedListener {
  /** How many more messages to ask for, given how many are asked for and have not arrived. */
  demand(requested: number): number;
  receive(message: Message): void;
  /** Messages stopped for a reason other than there being none. The feed keeps trying. */
  interrupted(error: Error): void;
  resumed(): void;
  /** The consumer may be gone: make sure that it exists. Never rejects. */
  repair(): Promise<void>;
  settlementFailed(error: Error): void;
}

/** One consumer's messages on their way in, and their settlements on their way out. */
export interface Feed {
  /** Tells the feed that `demand` may have risen. */
  wake(): void;
  /** Withdraws what was asked for, so that `demand` is asked afresh. */
  withdraw(): void;
  /** Takes up the consumer's current limits and replicas. */
  reconfigure(consumer: ConsumerState): void;
  /** Restarts the message's ack wait. */
  extend(message: Message): void;
  /** Sends the message's last word, again and again until the server confirms it, and tells whether it did. */
  finish(message: Message, how: 'ack' | 'terminate', done?: (confirmed: boolean) => void): void;
  /** Asks for the message again after a delay. Sent once: if it is lost, the ack wait brings the message back. */
  retry(message: Message, delay: number): void;
  /**
   * What was delivered so far, and stored before that time in nanoseconds, may come from a stream that is gone.
   * Settling it could hit a new message with the same sequence, so it is no longer settled or extended.
   */
  disown(storedBefore: number): void;
  /** Resolves once no more messages will arrive. */
  stopPulling(): Promise<void>;
  /** How many settlements wait for the server's confirmation. */
  readonly unconfirmed: number;
  /** Whether the message's last word is one of them. */
  isUnconfirmed(message: Message): boolean;
  /** Resolves once none does. */
  confirmed(): Promise<void>;
  close(): void;
}

export interface ConnectionListener {
  connected(): void;
  disconnected(): void;
  failed(error: Error): void;
}

/** What can be asked of the JetStream that holds an origin. */
export type OriginApi = Pick<
  Broker,
  'stream' | 'consumer' | 'consumers' | 'createConsumer' | 'updateConsumer' | 'pauseConsumer'
>;

/** All that the transport asks of NATS. Each call is one try, and fails with a `BrokerError`. */
export interface Broker {
  readonly serverVersion: string;
  /** The server's JetStream domain, if it has one. */
  readonly domain: string | undefined;
  /** The most bytes in one message, headers included. */
  readonly maxPayload: number;
  /** Requests and replies, which no stream holds. */
  readonly core: CoreMessaging;

  connect(listener: ConnectionListener): Promise<void>;
  close(): Promise<void>;
  /** The client's own connection. */
  unwrap(): unknown;
  /** Whether this user may publish on the subject. Only for streams' subjects, acks, pulls, reads and removals. */
  mayPublish(subject: string): Promise<boolean>;

  /** The JetStream of another domain or account, by the prefix of its API. */
  external(api: string): OriginApi;

  stream(name: string): Promise<StreamState | undefined>;
  /** The names of the streams whose subjects overlap the filter. */
  streamsFor(filter: string): Promise<string[]>;
  createStream(config: NewStream): Promise<void>;
  updateStream(config: NewStream): Promise<void>;

  consumer(stream: string, name: string): Promise<ConsumerState | undefined>;
  consumers(stream: string): Promise<ConsumerState[]>;
  createConsumer(stream: string, config: NewConsumer): Promise<ConsumerState>;
  updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState>;
  deleteConsumer(stream: string, name: string): Promise<void>;
  /** Pauses it for good, or resumes it. Needs nats-server 2.11. */
  pauseConsumer(stream: string, name: string, paused: boolean): Promise<void>;
  /** Has it deliver from that sequence on, or else from its ack floor. Needs nats-server 2.14. */
  resetConsumer(stream: string, name: string, sequence?: number): Promise<void>;
  consume(consumer: ConsumerState, listener: FeedListener): Feed;

  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck>;
  /** Reads from the stream's leader, which unlike a replica is never stale. */
  read(stream: string, query: MessageQuery): Promise<StoredMessage | undefined>;
  /** Lists the sequences of the messages in the range, in order. Only for a stream with limits retention. */
  sequences(stream: string, range: SequenceRange): Promise<number[]>;
  remove(stream: string, sequence: number): Promise<void>;
  /** Removes every message below that sequence. The filter is only for servers before 2.12. */
  purge(stream: string, keepFrom: number, filter?: string): Promise<void>;

  /** Sends an empty message that nothing stores, and that may be lost. */
  signal(subject: string): void;
  /** Calls back on each signal, until the returned function is called. */
  listen(subject: string, callback: () => void): () => void;
}

/** The server's error codes that the transport acts on. */
export const ApiCode = {
  consumerNotFound: 10014,
  messageNotFound: 10037,
  notEnabledForAccount: 10039,
  sequenceNotFound: 10043,
  messageTooLarge: 10054,
  messageDeleteFailed: 10057,
  streamNotFound: 10059,
  wrongLastSequence: 10071,
  headersTooLarge: 10097,
  wrongLastSequenceInFlight: 10164,
} as const;

export function failedWith(error: unknown, ...causes: (BrokerFailure | number)[]): error is BrokerError {
  return error instanceof BrokerError && causes.some((cause) => cause === error.failure || cause === error.code);
}

/** Gives nothing if the work fails with one of those codes. */
export async function unless<T>(codes: number[], work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (failedWith(error, ...codes)) return undefined;
    throw error;
  }
}
