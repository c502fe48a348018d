import { EventEmitter } from 'node:events';
import {
  ApiCode,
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
import { headersFrom, type MessageHeaders } from '../../broker/headers.js';
import type { Limits } from '../../broker/limits.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { sourcesOf } from '../../core/topology/sources.js';
import type { Clock } from '../../util/clock.js';
import { covers, overlaps } from '../../util/subject.js';
import { clearImmediate, setImmediate } from '../real-time.js';
import { MemoryConsumer } from './memory-consumer.js';
import { MemoryCore } from './memory-core.js';
import { type FeedHost, MemoryFeed } from './memory-feed.js';
import { MemorySources, UNREACHABLE } from './memory-sources.js';
import { type MemoryMessage, MemoryStream, sizeOf } from './memory-stream.js';
import { checkTransform, transform } from './transforms.js';

const NO_LIMITS: Limits = {
  account: () => Promise.resolve([]),
  duplicateWindow: () => Promise.resolve(Infinity),
  ackWindow: () => Promise.resolve(Infinity),
  limitOpenPulls: () => {},
};

/** The parts of JetStream that the transport uses, in memory. docs/testing.md lists what is left out. */
export class MemoryBroker implements Broker, FeedHost {
  readonly serverVersion = '2.15.0';
  readonly likelyVersion = this.serverVersion;
  readonly domain = undefined;
  readonly maxPayload = 1024 * 1024;
  readonly core = new MemoryCore(this.maxPayload);
  readonly limits = NO_LIMITS;
  /** This broker starts empty, so it is provisioned even for a service with `provision: 'verify'`. */
  readonly mayProvision = true;
  /** How many more deliveries are allowed. The limit ends an endless cascade of messages. */
  deliveriesLeft = Infinity;
  losesAck: FeedHost['losesAck'] = () => false;
  protected readonly streams = new Map<string, MemoryStream>();
  protected readonly allConsumers: MemoryConsumer[] = [];
  protected readonly sources: MemorySources;
  private readonly feeds: MemoryFeed[] = [];
  private readonly signals = new EventEmitter();
  private scheduledDelivery: NodeJS.Immediate | undefined;
  private closed = false;

  constructor(protected readonly clock: Clock) {
    this.sources = new MemorySources(this.streams, this.allConsumers, clock, () => this.wake());
  }

  /** True if deliveries are scheduled for the next turn of the event loop. */
  get isAwake(): boolean {
    return this.scheduledDelivery !== undefined;
  }

  wake(): void {
    if (this.closed) return;
    this.scheduledDelivery ??= setImmediate(() => {
      this.scheduledDelivery = undefined;
      this.sources.pump();
      for (const feed of this.feeds) {
        if (this.deliveriesLeft > 0) this.deliveriesLeft -= feed.deliver();
      }
    });
  }

  connect(listener: ConnectionListener): Promise<void> {
    return this.answer(() => listener.connected());
  }

  close(): Promise<void> {
    this.closed = true;
    this.core.close();
    clearImmediate(this.scheduledDelivery);
    this.scheduledDelivery = undefined;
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
    return this.answer(() => {
      const stream = this.streams.get(name);
      if (!stream) return undefined;
      const { config, created, lastSequence, lastStoredAt } = stream;
      const all = stream.all();
      const ends = { firstSequence: all[0]?.sequence ?? (lastSequence && lastSequence + 1), lastSequence };
      const times = { firstStoredAt: all[0]?.storedAtMillis, lastStoredAt };
      const counts = { messages: all.length, bytes: 0, sourceLag: 0, sourceError: undefined, ...ends, ...times };
      const server = {
        serverVersion: this.serverVersion,
        consumers: this.allConsumers.filter((each) => each.stream === stream).length,
        link: 'none' as const,
        now: this.clock.now(),
      };
      return { config: { ...config }, created, ...server, origins: this.sources.states(stream), ...counts };
    });
  }

  versionOf(): Promise<string> {
    return Promise.resolve(this.serverVersion);
  }

  streamsFor(filter: string): Promise<string[]> {
    return this.answer(() => this.overlapping(filter).map(({ config }) => config.name));
  }

  createStream(config: NewStream): Promise<void> {
    return this.answer(() => {
      if (this.streams.has(config.name)) throw new BrokerError('refused', 'stream name already in use');
      this.check(config);
      this.sources.attach(this.addStream(config));
    });
  }

  updateStream(changes: NewStream): Promise<void> {
    return this.answer(() => {
      const stream = this.existing(changes.name);
      const config = { ...stream.config, ...changes };
      if (config.storage !== stream.config.storage) throw new BrokerError('refused', 'can not change storage type');
      this.check(config);
      stream.config = config;
    });
  }

  consumer(stream: string, name: string): Promise<ConsumerState | undefined> {
    return this.answer(() => this.findConsumer(stream, name)?.state);
  }

  consumers(stream: string): Promise<ConsumerState[]> {
    return this.answer(() => this.consumersOf(stream).map(({ state }) => state));
  }

  createConsumer(name: string, config: NewConsumer): Promise<ConsumerState> {
    return this.answer(() => {
      const stream = this.existing(name);
      if (this.findConsumer(name, config.durable_name)) throw new BrokerError('refused', 'consumer already exists');
      const consumer = new MemoryConsumer(stream, config, this.clock, () => this.wake());
      if (stream.config.retention === 'workqueue') this.checkWorkQueue(consumer);
      this.allConsumers.push(consumer);
      return consumer.state;
    });
  }

  updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    return this.answer(() => {
      const consumer = this.existingConsumer(stream, config.durable_name);
      consumer.config = { ...consumer.config, ...config };
      return consumer.state;
    });
  }

  deleteConsumer(stream: string, name: string): Promise<void> {
    return this.answer(
      () => void this.allConsumers.splice(this.allConsumers.indexOf(this.existingConsumer(stream, name)), 1),
    );
  }

  pauseConsumer(stream: string, name: string, paused: boolean): Promise<void> {
    return this.answer(() => this.existingConsumer(stream, name).pause(paused));
  }

  resetConsumer(stream: string, name: string, sequence?: number): Promise<void> {
    return this.answer(() => this.existingConsumer(stream, name).reset(sequence));
  }

  consume({ stream, name }: ConsumerState, listener: FeedListener): Feed {
    const feed = new MemoryFeed(this.findConsumer(stream, name)!, listener, this);
    this.feeds.push(feed);
    this.wake();
    return feed;
  }

  publish(subject: string, data: Uint8Array, headers = headersFrom([])): Promise<PublishAck> {
    return this.answer(() => this.store(subject, data, headers));
  }

  read(stream: string, query: MessageQuery): Promise<StoredMessage | undefined> {
    return this.answer(() => this.existing(stream).read(query));
  }

  async readHead(stream: string, query: MessageQuery): Promise<MessageHead | undefined> {
    const message = await this.read(stream, query);
    return message && toHead(message);
  }

  sequences(stream: string, { filter, after, upTo }: SequenceRange): Promise<number[]> {
    return this.answer(() => {
      const matching = this.existing(stream).all(filter);
      return matching.map(({ sequence }) => sequence).filter((sequence) => sequence > after && sequence <= upTo);
    });
  }

  countSubjects(stream: string, filter: string): Promise<number> {
    return this.answer(
      () =>
        new Set(
          this.existing(stream)
            .all(filter)
            .map(({ subject }) => subject),
        ).size,
    );
  }

  remove(stream: string, sequence: number): Promise<boolean> {
    return this.answer(() => {
      const existed = this.existing(stream).get(sequence) !== undefined;
      this.existing(stream).remove(sequence);
      return existed;
    });
  }

  purge(name: string, keepFrom: number): Promise<void> {
    return this.answer(() => {
      const stream = this.existing(name);
      for (const { sequence } of stream.all()) if (sequence < keepFrom) stream.remove(sequence);
    });
  }

  signal(subject: string): void {
    this.signals.emit(subject);
  }

  listen(subject: string, callback: () => void): () => void {
    this.signals.on(subject, callback);
    return () => this.signals.off(subject, callback);
  }

  protected store(subject: string, data: Uint8Array, headers: MessageHeaders): PublishAck {
    if (sizeOf(data, headers) > this.maxPayload) throw new BrokerError('refused', 'max_payload size exceeded');
    const stream = this.streamHolding(subject);
    if (!stream) throw new BrokerError('no-responders', `nothing answers on ${subject}`);
    const renaming = stream.config.subject_transform;
    // Header values are trimmed, as they are when they pass through a server.
    const trimmed = headersFrom([...headers].map(([name, values]) => [name, values.map((value) => value.trim())]));
    const ack = stream.accept((renaming && transform(renaming, subject)) ?? subject, data, trimmed);
    if (!ack.duplicate) this.stored(stream.get(ack.sequence)!);
    return ack;
  }

  protected stored(message: MemoryMessage): void {
    this.sources.spread(message);
    this.wake();
  }

  protected streamHolding(subject: string): MemoryStream | undefined {
    return [...this.streams.values()].find(({ config }) => config.subjects.some((own) => covers(own, subject)));
  }

  protected overlapping(filter: string): MemoryStream[] {
    return [...this.streams.values()].filter(({ config }) => config.subjects.some((own) => overlaps(own, filter)));
  }

  protected addStream(config: NewStream): MemoryStream {
    const stream = new MemoryStream(config, new Date(this.clock.now()).toISOString(), this.clock);
    this.streams.set(config.name, stream);
    return stream;
  }

  protected findConsumer(stream: string, name: string): MemoryConsumer | undefined {
    return this.consumersOf(stream).find((consumer) => consumer.name === name);
  }

  private consumersOf(stream: string): MemoryConsumer[] {
    return this.allConsumers.filter((consumer) => consumer.stream.config.name === stream);
  }

  private check(config: NewStream): void {
    const overlappingStreams = (config.subjects ?? []).flatMap((subject) => this.overlapping(subject));
    if (overlappingStreams.some((other) => other.config.name !== config.name)) {
      throw new BrokerError('refused', 'subjects overlap with an existing stream');
    }
    const transforms = sourcesOf(config).flatMap((source) => source.subject_transforms ?? []);
    transforms.concat(config.subject_transform ?? []).forEach(checkTransform);
  }

  private checkWorkQueue({ config, stream }: MemoryConsumer): void {
    if ((config.deliver_policy ?? 'all') !== 'all') {
      throw new BrokerError('refused', 'consumer must be deliver all on workqueue stream');
    }
    const taken = this.consumersOf(stream.config.name).flatMap((other) => filtersOf(other.config));
    if (filtersOf(config).some((filter) => taken.some((other) => overlaps(other, filter)))) {
      throw new BrokerError('refused', 'filtered consumer not unique on workqueue stream');
    }
  }

  private existing(name: string): MemoryStream {
    const stream = this.streams.get(name);
    if (!stream) throw new BrokerError('refused', 'stream not found', ApiCode.streamNotFound);
    return stream;
  }

  private existingConsumer(stream: string, name: string): MemoryConsumer {
    const consumer = this.findConsumer(stream, name);
    if (!consumer) throw new BrokerError('refused', 'consumer not found', ApiCode.consumerNotFound);
    return consumer;
  }

  private answer<T>(work: () => T): Promise<T> {
    return new Promise((resolve) => {
      if (this.closed) throw new BrokerError('closed', 'the application has closed its NATS connection');
      resolve(work());
    });
  }
}
