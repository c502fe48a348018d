import {
  type Broker,
  BrokerError,
  type ConnectionListener,
  type ConsumerState,
  type Feed,
  type FeedListener,
  type MessageHead,
  type MessageQuery,
  type NewConsumer,
  type NewStream,
  type OriginApi,
  type PublishAck,
  type SequenceRange,
  type StoredMessage,
  type StreamState,
  toHead,
} from '../../broker/broker.js';
import { headersFrom } from '../../broker/headers.js';
import type { Limits } from '../../broker/limits.js';
import { MemoryCore } from './memory-core.js';
import { type FeedHost, MemoryFeed } from './memory-feed.js';
import { MAX_PAYLOAD, type MemoryServer, SERVER_VERSION } from './memory-server.js';
import { UNREACHABLE } from './memory-sources.js';

const NO_LIMITS: Limits = {
  account: () => Promise.resolve([]),
  duplicateWindow: () => Promise.resolve(Infinity),
  ackWindow: () => Promise.resolve(Infinity),
  limitOpenPulls: () => {},
};

/** One connection to a `MemoryServer`. docs/testing.md lists what is left out. */
export class MemoryBroker<Server extends MemoryServer = MemoryServer> implements Broker, FeedHost {
  readonly serverVersion = SERVER_VERSION;
  readonly likelyVersion = SERVER_VERSION;
  readonly domain = undefined;
  readonly maxPayload = MAX_PAYLOAD;
  readonly core = new MemoryCore(() => this.server);
  readonly limits = NO_LIMITS;
  /** The server starts empty, so it is provisioned even for a service with `provision: 'verify'`. */
  readonly mayProvision = true;
  losesAck: FeedHost['losesAck'] = () => false;
  private readonly feeds = new Set<MemoryFeed>();
  private readonly stopListening = new Set<() => void>();
  private found: Server | undefined;
  private closed = false;

  /** The server is looked up at first use, because a connection's name is not known when its broker is created. */
  constructor(private readonly findServer: () => Server) {}

  get server(): Server {
    return (this.found ??= this.findServer());
  }

  wake(): void {
    if (!this.closed) this.server.dispatcher.wake();
  }

  release(feed: MemoryFeed): void {
    this.feeds.delete(feed);
    this.server.dispatcher.remove(feed);
  }

  connect(listener: ConnectionListener): Promise<void> {
    return this.answer(() => listener.connected());
  }

  close(): Promise<void> {
    this.closed = true;
    this.core.close();
    for (const feed of this.feeds) feed.close();
    for (const stop of this.stopListening) stop();
    return Promise.resolve();
  }

  unwrap(): never {
    throw new Error('unwrap() is not available in the test harness, which has no NATS connection.');
  }

  mayPublish(): Promise<boolean> {
    return this.answer(() => true);
  }

  external(): OriginApi {
    return UNREACHABLE;
  }

  stream(name: string): Promise<StreamState | undefined> {
    return this.answer((server) => server.stateOf(name));
  }

  versionOf(): Promise<string> {
    return Promise.resolve(this.serverVersion);
  }

  streamsFor(filter: string): Promise<string[]> {
    return this.answer((server) => server.overlapping(filter).map(({ config }) => config.name));
  }

  createStream(config: NewStream): Promise<void> {
    return this.answer((server) => server.createStream(config));
  }

  updateStream(changes: NewStream): Promise<void> {
    return this.answer((server) => server.updateStream(changes));
  }

  consumer(stream: string, name: string): Promise<ConsumerState | undefined> {
    return this.answer((server) => server.findConsumer(stream, name)?.state);
  }

  consumers(stream: string): Promise<ConsumerState[]> {
    return this.answer((server) => server.consumersOf(stream).map(({ state }) => state));
  }

  createConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    return this.answer((server) => server.createConsumer(stream, config).state);
  }

  updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    return this.answer((server) => {
      const consumer = server.existingConsumer(stream, config.durable_name);
      consumer.config = { ...consumer.config, ...config };
      return consumer.state;
    });
  }

  deleteConsumer(stream: string, name: string): Promise<void> {
    return this.answer((server) => server.deleteConsumer(stream, name));
  }

  pauseConsumer(stream: string, name: string, paused: boolean): Promise<void> {
    return this.answer((server) => server.existingConsumer(stream, name).pause(paused));
  }

  resetConsumer(stream: string, name: string, sequence?: number): Promise<void> {
    return this.answer((server) => server.existingConsumer(stream, name).reset(sequence));
  }

  redeliver({ stream, name }: ConsumerState, sequence: number): Promise<void> {
    return this.answer((server) => server.existingConsumer(stream, name).retry(sequence, 0));
  }

  consume({ stream, name }: ConsumerState, listener: FeedListener): Feed {
    const feed = new MemoryFeed(this.server.findConsumer(stream, name)!, listener, this);
    this.feeds.add(feed);
    if (!this.closed) this.server.dispatcher.add(feed);
    return feed;
  }

  publish(subject: string, data: Uint8Array, headers = headersFrom([])): Promise<PublishAck> {
    return this.answer((server) => server.store(subject, data, headers));
  }

  read(stream: string, query: MessageQuery): Promise<StoredMessage | undefined> {
    return this.answer((server) => server.existing(stream).read(query));
  }

  async readHead(stream: string, query: MessageQuery): Promise<MessageHead | undefined> {
    const message = await this.read(stream, query);
    return message && toHead(message);
  }

  sequences(stream: string, { filter, after, upTo }: SequenceRange): Promise<number[]> {
    return this.answer((server) => {
      const matching = server.existing(stream).all(filter);
      return matching.map(({ sequence }) => sequence).filter((sequence) => sequence > after && sequence <= upTo);
    });
  }

  countSubjects(stream: string, filter: string): Promise<number> {
    return this.answer((server) => {
      const matching = server.existing(stream).all(filter);
      return new Set(matching.map(({ subject }) => subject)).size;
    });
  }

  remove(name: string, sequence: number): Promise<boolean> {
    return this.answer((server) => {
      const stream = server.existing(name);
      const existed = stream.get(sequence) !== undefined;
      stream.remove(sequence);
      return existed;
    });
  }

  purge(name: string, keepFrom: number): Promise<void> {
    return this.answer((server) => {
      const stream = server.existing(name);
      for (const { sequence } of stream.all()) if (sequence < keepFrom) stream.remove(sequence);
    });
  }

  signal(subject: string): void {
    if (!this.closed) this.server.dispatcher.signal(subject);
  }

  listen(subject: string, callback: () => void): () => void {
    const stop = this.server.dispatcher.listen(subject, callback);
    this.stopListening.add(stop);
    return stop;
  }

  protected answer<T>(work: (server: Server) => T): Promise<T> {
    return new Promise((resolve) => {
      if (this.closed) throw new BrokerError('closed', 'the application has closed its NATS connection');
      resolve(work(this.server));
    });
  }
}
