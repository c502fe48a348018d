import type { ConsumerInfo } from '@nats-io/jetstream';
import type { NodeConnectionOptions, Subscription } from '@nats-io/transport-node';
import { type JetStreamAddress, LOCAL_API, prefixOf } from '../address.js';
import {
  ApiCode,
  type Broker,
  BrokerError,
  type ConnectionListener,
  type ConsumerState,
  failedWith,
  type Feed,
  type FeedListener,
  type IsNeeded,
  type MessageHead,
  type MessageQuery,
  type NewConsumer,
  type NewStream,
  type OriginApi,
  type PublishAck,
  type SequenceRange,
  type StorageRecovery,
  type StoredMessage,
  type StreamState,
  unless,
} from '../broker.js';
import type { CoreMessaging } from '../core.js';
import type { MessageHeaders } from '../headers.js';
import type { Limits } from '../limits.js';
import { scan } from '../scan.js';
import { JetStreamApi } from './api.js';
import { Connection } from './connection.js';
import { toBrokerError } from './failures.js';
import { listConsumers } from './list-consumers.js';
import { listSequences } from './list-sequences.js';
import { NatsCore } from './nats-core.js';
import { NatsFeed } from './nats-feed.js';
import { NatsLimits } from './nats-limits.js';
import { Publisher } from './publisher.js';
import { MessageReader } from './reader.js';
import { createConsumer, updateConsumer } from './save-consumer.js';
import { toConsumerState } from './states.js';
import { StreamServers } from './stream-servers.js';

/** A pause needs an end time, which must fit in 64 bits of nanoseconds. */
const FAR_FUTURE = new Date('2200-01-01');
const NAK_TIMEOUT = 5000;

/** The module options that the broker applies. */
export interface BrokerOptions {
  readonly jetstream?: JetStreamAddress | undefined;
  readonly provision?: 'apply' | 'verify';
}

/** The `Broker` for a real NATS server. */
export class NatsBroker implements Broker {
  private lazyCore: NatsCore | undefined;
  /** The streams that had replicas when they, or a consumer of theirs, were last read. */
  private readonly replicated = new Set<string>();
  private readonly api: JetStreamApi;
  private readonly servers: StreamServers;
  private readonly publisher: Publisher;
  private readonly reader: MessageReader;
  readonly address: JetStreamAddress | undefined;
  readonly limits: Limits;
  readonly mayProvision: boolean;

  constructor(
    client: NodeConnectionOptions,
    options: BrokerOptions = {},
    private readonly connection = new Connection(client),
    /** False for the JetStream of a source's origin, whose domain is never needed. */
    private readonly holdsStreams = true,
  ) {
    this.address = options.jetstream;
    this.api = new JetStreamApi(connection, options.jetstream);
    this.limits = new NatsLimits(this.api);
    this.mayProvision = options.provision !== 'verify';
    this.servers = new StreamServers(this.api);
    this.publisher = new Publisher(this.api);
    this.reader = new MessageReader(this.api, this.servers, {
      usesConsumers: this.mayProvision && !options.jetstream?.apiPrefix,
      // A set-up with neither option may come from the first release, whose reads of small messages must keep working.
      isStrict: options.jetstream !== undefined || !this.mayProvision,
    });
  }

  get core(): CoreMessaging {
    return (this.lazyCore ??= new NatsCore(this.connection));
  }

  get domain(): string | undefined {
    return this.api.domain;
  }

  get serverVersion(): string {
    return this.connection.serverVersion;
  }

  get likelyVersion(): string | undefined {
    return this.servers.likelyVersion;
  }

  get maxPayload(): number {
    return this.connection.maxPayload;
  }

  connect(listener: ConnectionListener): Promise<void> {
    return this.connection.open(listener);
  }

  close(): Promise<void> {
    return this.connection.close();
  }

  unwrap(): unknown {
    return this.connection.client;
  }

  mayPublish(subject: string): Promise<boolean> {
    return this.api.mayPublish(subject);
  }

  external(api: string): OriginApi {
    const jetstream = { apiPrefix: api };
    // A source's prefix is resolved by the JetStream that holds the copy, so `$JS.API` means that JetStream.
    if (prefixOf(jetstream) === LOCAL_API) return this;
    return new NatsBroker({}, { jetstream, provision: this.mayProvision ? 'apply' : 'verify' }, this.connection, false);
  }

  async stream(name: string): Promise<StreamState | undefined> {
    const info = await unless(
      [ApiCode.streamNotFound],
      this.api.inspect((api) => api.streams.info(name)),
    );
    // The domain is asked for only now, so that an application that just publishes needs nothing of the API.
    if (this.holdsStreams) await this.api.learnDomain();
    if (!info) return undefined;
    if (info.config.num_replicas > 1) this.replicated.add(name);
    else this.replicated.delete(name);
    return this.servers.record(info);
  }

  versionOf(stream?: string): Promise<string | undefined> {
    return this.servers.versionOf(stream);
  }

  streamsFor(filter: string): Promise<string[]> {
    return this.api.manage((api) => all(api.streams.names(filter)));
  }

  async createStream(config: NewStream): Promise<void> {
    this.refuseIfVerifying(`create the stream ${config.name}`);
    await this.api.manage((api) => api.streams.add(config));
  }

  async updateStream(config: NewStream): Promise<void> {
    this.refuseIfVerifying(`change the stream ${config.name}`);
    await this.api.manage((api) => api.streams.update(config.name, config));
  }

  async consumer(stream: string, name: string): Promise<ConsumerState | undefined> {
    let info = await this.consumerInfo(stream, name);
    // For a moment, a new leader knows the consumer's position but not its unsettled messages.
    const looksIncomplete = info?.num_ack_pending === 0 && info.ack_floor.consumer_seq < info.delivered.consumer_seq;
    if (looksIncomplete && this.replicated.has(stream)) info = await this.consumerInfo(stream, name);
    return info && toConsumerState(info);
  }

  async consumers(stream: string, isNeeded: IsNeeded = () => true): Promise<ConsumerState[]> {
    return (await listConsumers(this.api, stream, isNeeded)).map(toConsumerState);
  }

  async createConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    // A broadcast's consumer belongs to one process and expires with it, so nobody else can create it.
    if (!config.inactive_threshold) this.refuseIfVerifying(`create the consumer ${config.durable_name}`);
    return toConsumerState(await createConsumer(this.api, stream, config));
  }

  async updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    this.refuseIfVerifying(`change the consumer ${config.durable_name}`);
    return toConsumerState(await updateConsumer(this.api, stream, config));
  }

  async deleteConsumer(stream: string, name: string): Promise<void> {
    await unless(
      [ApiCode.consumerNotFound, ApiCode.streamNotFound],
      this.api.manage((api) => api.consumers.delete(stream, name)),
    );
  }

  async pauseConsumer(stream: string, name: string, paused: boolean, current?: ConsumerState): Promise<void> {
    // A resume is a pause whose end has passed. The end is in the server's time, as this clock may be ahead of it.
    const endedAt = (current?.paused ? current.now : current?.resumedAt) ?? 0;
    await this.api.manage(({ consumers }) => consumers.pause(stream, name, paused ? FAR_FUTURE : new Date(endedAt)));
  }

  async resetConsumer(stream: string, name: string, sequence?: number): Promise<void> {
    // The client's own method refuses if the connected server is old, even if the stream's server is not.
    const body = sequence === undefined ? '' : JSON.stringify({ seq: sequence });
    await this.api.request(`$JS.API.CONSUMER.RESET.${stream}.${name}`, body);
  }

  async redeliver({ stream, name, deliveries, config }: ConsumerState, sequence: number): Promise<void> {
    const usual = `$JS.ACK.${stream}.${name}.`;
    const prefix = (await this.api.ackForms.choose(usual)) ?? usual;
    // The server finds the message by its stream sequence. 2.10 also wants a delivery sequence above the ack floor.
    const subject = `${prefix}1.${sequence}.${deliveries}.0.0`;
    // The server stores a nak only if it has a delay, and forgets any other at a restart. It would add `backoff` to a delay.
    const nak = config.backoff?.length ? '-NAK' : '-NAK {"delay":1}';
    if (!this.connection.live) throw this.connection.notConnectedError;
    await this.connection.request(subject, nak, NAK_TIMEOUT).catch((error: unknown) => {
      throw toBrokerError(error);
    });
  }

  consume(consumer: ConsumerState, listener: FeedListener): Feed {
    return new NatsFeed(this.api, consumer, listener);
  }

  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck> {
    return this.publisher.publish(subject, data, headers, timeout);
  }

  publishIfRoom(subject: string, data: Uint8Array, headers?: MessageHeaders): Promise<PublishAck> {
    return this.publisher.publishIfRoom(subject, data, headers);
  }

  onStorageFull(recover: StorageRecovery): void {
    this.publisher.recover = recover;
  }

  read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    return this.reader.read(stream, query, largest);
  }

  readHead(stream: string, query: MessageQuery, largest?: number): Promise<MessageHead | undefined> {
    return this.reader.readHead(stream, query, largest);
  }

  async sequences(stream: string, range: SequenceRange): Promise<number[]> {
    try {
      if (this.mayProvision) return await this.api.manage((api) => listSequences(api, stream, range));
    } catch (error) {
      // A limit, such as `max_consumers`, can refuse the temporary consumer.
      if (!failedWith(error, 'refused')) throw error;
    }
    const sequences: number[] = [];
    for await (const { sequence } of scan(this, stream, range)) sequences.push(sequence);
    return sequences;
  }

  async gaps(stream: string): Promise<{ firstSequence: number; removed: number[] } | undefined> {
    const { state } = await this.api.inspect((api) => api.streams.info(stream, { deleted_details: true }));
    const removed = state.deleted ?? [];
    const isComplete = removed.length === state.last_seq - state.first_seq + 1 - state.messages;
    return isComplete ? { firstSequence: state.first_seq, removed } : undefined;
  }

  async countSubjects(stream: string, filter: string): Promise<number> {
    // An offset past the end makes the server send the total without the subjects.
    const query = JSON.stringify({ subjects_filter: filter, offset: 2 ** 31 - 1 });
    return (await this.api.request<{ total: number }>(`$JS.API.STREAM.INFO.${stream}`, query)).total;
  }

  async remove(stream: string, sequence: number): Promise<boolean> {
    try {
      await this.api.request(`$JS.API.STREAM.MSG.DELETE.${stream}`, JSON.stringify({ seq: sequence, no_erase: true }));
      return true;
    } catch (error) {
      const gone =
        failedWith(error, ApiCode.sequenceNotFound, ApiCode.messageDeleteFailed) && /found/.test(error.message);
      if (!gone) throw error;
      return false;
    }
  }

  async purge(stream: string, keepFrom: number, filter?: string): Promise<void> {
    await this.api.manage((api) => api.streams.purge(stream, { seq: keepFrom, filter }));
  }

  signal(subject: string): void {
    this.connection.live?.publish(this.api.translate(subject));
  }

  listen(subject: string, callback: () => void): () => void {
    let subscription: Subscription | undefined;
    // The client keeps a subscription through a reconnect, but not when its connection is replaced.
    const subscribe = (): void => {
      if (subscription && !subscription.isClosed()) return;
      subscription = this.connection.live?.subscribe(subject, {
        callback: (error) => {
          if (!error) callback();
        },
      });
    };
    subscribe();
    const unwatch = this.connection.watch(subscribe);
    return () => {
      unwatch();
      subscription?.unsubscribe();
    };
  }

  private async consumerInfo(stream: string, name: string): Promise<ConsumerInfo | undefined> {
    const info = await unless(
      [ApiCode.consumerNotFound, ApiCode.streamNotFound],
      this.api.inspect((api) => api.consumers.info(stream, name)),
    );
    if (info?.cluster?.replicas?.length) this.replicated.add(stream);
    // A server that has just started answers instead of the leader, with zeros or with old counts.
    if (info && this.replicated.has(stream) && !info.cluster?.leader) {
      throw new BrokerError('unavailable', `a server that is not the leader of consumer ${name} answered for it`);
    }
    return info;
  }

  private refuseIfVerifying(change: string): void {
    if (this.mayProvision) return;
    const fix = 'Run `nest-jetstream apply`';
    throw new BrokerError('denied', `with \`provision: 'verify'\`, this service may not ${change}. ${fix}`);
  }
}

async function all<T>(pages: AsyncIterable<T>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of pages) items.push(item);
  return items;
}
