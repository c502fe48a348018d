import {
  ApiCode,
  BrokerError,
  type NewConsumer,
  type NewStream,
  type PublishAck,
  type StreamState,
} from '../../broker/broker.js';
import type { Address, CoreListener } from '../../broker/core.js';
import { headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { sourcesOf } from '../../core/topology/sources.js';
import type { Clock } from '../../util/clock.js';
import { covers, overlaps } from '../../util/subject.js';
import { MemoryConsumer } from './memory-consumer.js';
import { MemoryDispatcher } from './memory-dispatcher.js';
import { MemorySources } from './memory-sources.js';
import { type MemoryMessage, MemoryStream, sizeOf } from './memory-stream.js';
import { checkTransform } from './transforms.js';

export const SERVER_VERSION = '2.15.0';
export const MAX_PAYLOAD = 1024 * 1024;

/** What a NATS server holds for all of its connections, in memory. It outlives them. */
export class MemoryServer {
  readonly streams = new Map<string, MemoryStream>();
  readonly consumers: MemoryConsumer[] = [];
  readonly subscriptions = new Map<CoreListener, Address>();
  /** The senders of requests, by the subject on which they wait for replies. */
  readonly inboxes = new Map<string, CoreListener>();
  readonly dispatcher = new MemoryDispatcher(() => this.sources.pump());
  readonly sources: MemorySources;

  constructor(protected readonly clock: Clock) {
    this.sources = new MemorySources(this.streams, this.consumers, clock, () => this.dispatcher.wake());
  }

  stateOf(name: string): StreamState | undefined {
    const stream = this.streams.get(name);
    if (!stream) return undefined;
    const { config, created, lastSequence, lastStoredAt } = stream;
    const all = stream.all();
    const ends = { firstSequence: all[0]?.sequence ?? (lastSequence && lastSequence + 1), lastSequence };
    const times = { firstStoredAt: all[0]?.storedAtMillis, lastStoredAt };
    const counts = { messages: all.length, bytes: 0, sourceLag: 0, sourceError: undefined, ...ends, ...times };
    const server = {
      serverVersion: SERVER_VERSION,
      consumers: this.consumersOf(name).length,
      link: 'none' as const,
      now: this.clock.now(),
    };
    return { config: { ...config }, created, ...server, origins: this.sources.states(stream), ...counts };
  }

  createStream(config: NewStream): void {
    if (this.streams.has(config.name)) throw new BrokerError('refused', 'stream name already in use');
    this.check(config);
    this.sources.attach(this.addStream(config));
  }

  updateStream(changes: NewStream): void {
    const stream = this.existing(changes.name);
    const config = { ...stream.config, ...changes };
    if (config.storage !== stream.config.storage) throw new BrokerError('refused', 'can not change storage type');
    this.check(config);
    stream.config = config;
  }

  /** Adds a stream without the checks of `createStream`. */
  addStream(config: NewStream): MemoryStream {
    const stream = new MemoryStream(config, new Date(this.clock.now()).toISOString(), this.clock);
    this.streams.set(config.name, stream);
    return stream;
  }

  createConsumer(name: string, config: NewConsumer): MemoryConsumer {
    const stream = this.existing(name);
    if (this.findConsumer(name, config.durable_name)) throw new BrokerError('refused', 'consumer already exists');
    const consumer = new MemoryConsumer(stream, config, this.clock, () => this.dispatcher.wake());
    if (stream.config.retention === 'workqueue') this.checkWorkQueue(consumer);
    this.consumers.push(consumer);
    return consumer;
  }

  deleteConsumer(stream: string, name: string): void {
    this.consumers.splice(this.consumers.indexOf(this.existingConsumer(stream, name)), 1);
  }

  store(subject: string, data: Uint8Array, headers: MessageHeaders): PublishAck {
    if (sizeOf(data, headers) > MAX_PAYLOAD) throw new BrokerError('refused', 'max_payload size exceeded');
    const stream = this.streamHolding(subject);
    if (!stream) throw new BrokerError('no-responders', `nothing answers on ${subject}`);
    // Header values are trimmed, as they are when they pass through a server.
    const trimmed = headersFrom([...headers].map(([name, values]) => [name, values.map((value) => value.trim())]));
    const ack = stream.accept(stream.storedSubject(subject), data, trimmed);
    if (!ack.duplicate) this.stored(stream.get(ack.sequence)!);
    return ack;
  }

  overlapping(filter: string): MemoryStream[] {
    return [...this.streams.values()].filter(({ config }) => config.subjects.some((own) => overlaps(own, filter)));
  }

  consumersOf(stream: string): MemoryConsumer[] {
    return this.consumers.filter((consumer) => consumer.stream.config.name === stream);
  }

  findConsumer(stream: string, name: string): MemoryConsumer | undefined {
    return this.consumersOf(stream).find((consumer) => consumer.name === name);
  }

  existing(name: string): MemoryStream {
    const stream = this.streams.get(name);
    if (!stream) throw new BrokerError('refused', 'stream not found', ApiCode.streamNotFound);
    return stream;
  }

  existingConsumer(stream: string, name: string): MemoryConsumer {
    const consumer = this.findConsumer(stream, name);
    if (!consumer) throw new BrokerError('refused', 'consumer not found', ApiCode.consumerNotFound);
    return consumer;
  }

  protected stored(message: MemoryMessage): void {
    this.sources.spread(message);
    this.dispatcher.wake();
  }

  protected streamHolding(subject: string): MemoryStream | undefined {
    return [...this.streams.values()].find(({ config }) => config.subjects.some((own) => covers(own, subject)));
  }

  /** Returns the streams that keep any other stream from having the subject. */
  protected ownersOf(subject: string): MemoryStream[] {
    return this.overlapping(subject);
  }

  protected check(config: NewStream): void {
    const owners = (config.subjects ?? []).flatMap((subject) => this.ownersOf(subject));
    if (owners.some((other) => other.config.name !== config.name)) {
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
}
