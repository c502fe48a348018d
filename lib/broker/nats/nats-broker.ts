import { type ConsumerInfo, type JetStreamManager, jetstreamManager } from '@nats-io/jetstream';
import type { NatsConnection, NodeConnectionOptions, Subscription } from '@nats-io/transport-node';
import { clamp } from '../../util/duration.js';
import {
  ApiCode,
  type Broker,
  BrokerError,
  type ConnectionListener,
  type ConsumerState,
  failedWith,
  type Feed,
  type FeedListener,
  isStorageFull,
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
import { Connection } from './connection.js';
import { type ApiError, fromApiError, toBrokerError } from './failures.js';
import { listSequences } from './list-sequences.js';
import { type ApiMessage, fromApiMessage } from './message.js';
import { NatsCore } from './nats-core.js';
import { NatsFeed } from './nats-feed.js';
import { ReadBudget } from './read-budget.js';
import { timeOf, toConsumerState, toSourceState } from './states.js';

/** Bounds both the wait for a lost connection and the wait for an answer. */
const REQUEST_TIMEOUT = 5000;
/** A pause needs an end time, which must fit in 64 bits of nanoseconds. */
const FAR_FUTURE = new Date('2200-01-01');

interface RequestOptions {
  readonly headers?: MessageHeaders | undefined;
  readonly timeout?: number | undefined;
  /** An error code that is a normal answer. It is not thrown, because a stack trace costs more than the request. */
  readonly expected?: number;
}

/** The `Broker` for a real NATS server. */
export class NatsBroker implements Broker {
  private lazyCore: NatsCore | undefined;
  private recover: StorageRecovery | undefined;
  /** The streams that had replicas when they, or a consumer of theirs, were last read. */
  private readonly replicated = new Set<string>();
  private readonly readBudget = new ReadBudget();

  constructor(
    options: NodeConnectionOptions,
    private readonly connection = new Connection(options),
    private readonly apiPrefix = '$JS.API',
  ) {}

  get core(): CoreMessaging {
    return (this.lazyCore ??= new NatsCore(this.connection));
  }

  get domain(): string | undefined {
    return this.connection.domain;
  }

  get serverVersion(): string {
    return this.connection.serverVersion;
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
    return this.call((nats) => this.connection.mayPublish(nats, subject));
  }

  external(api: string): OriginApi {
    return new NatsBroker({}, this.connection, api);
  }

  async stream(name: string): Promise<StreamState | undefined> {
    const info = await unless(
      [ApiCode.streamNotFound],
      this.manage((api) => api.streams.info(name)),
    );
    if (!info) return undefined;
    const { config, created, state, sources = [] } = info;
    if (config.num_replicas > 1) this.replicated.add(name);
    else this.replicated.delete(name);
    return {
      config,
      created,
      now: Date.parse(info.ts!),
      messages: state.messages,
      bytes: state.bytes,
      firstSequence: state.first_seq,
      lastSequence: state.last_seq,
      firstStoredAt: state.messages > 0 ? timeOf(state.first_ts) : undefined,
      lastStoredAt: timeOf(state.last_ts),
      sourceLag: sources.reduce((sum, { lag }) => sum + lag, 0),
      sourceError: sources.find(({ error }) => error)?.error?.description,
      origins: (info.mirror ? [info.mirror] : sources).map(toSourceState),
    };
  }

  streamsFor(filter: string): Promise<string[]> {
    return this.manage((api) => all(api.streams.names(filter)));
  }

  async createStream(config: NewStream): Promise<void> {
    await this.manage((api) => api.streams.add(config));
  }

  async updateStream(config: NewStream): Promise<void> {
    await this.manage((api) => api.streams.update(config.name, config));
  }

  async consumer(stream: string, name: string): Promise<ConsumerState | undefined> {
    let info = await this.consumerInfo(stream, name);
    // For a moment, a new leader knows the consumer's position but not its unsettled messages.
    const looksIncomplete = info?.num_ack_pending === 0 && info.ack_floor.consumer_seq < info.delivered.consumer_seq;
    if (looksIncomplete && this.replicated.has(stream)) info = await this.consumerInfo(stream, name);
    return info && toConsumerState(info);
  }

  async consumers(stream: string): Promise<ConsumerState[]> {
    return (await this.manage((api) => all(api.consumers.list(stream)))).map(toConsumerState);
  }

  async createConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    return toConsumerState(await this.manage((api) => api.consumers.add(stream, config)));
  }

  async updateConsumer(stream: string, config: NewConsumer): Promise<ConsumerState> {
    return toConsumerState(await this.manage((api) => api.consumers.update(stream, config.durable_name, config)));
  }

  async deleteConsumer(stream: string, name: string): Promise<void> {
    await unless(
      [ApiCode.consumerNotFound, ApiCode.streamNotFound],
      this.manage((api) => api.consumers.delete(stream, name)),
    );
  }

  async pauseConsumer(stream: string, name: string, paused: boolean): Promise<void> {
    await this.manage(({ consumers }) =>
      paused ? consumers.pause(stream, name, FAR_FUTURE) : consumers.resume(stream, name),
    );
  }

  async resetConsumer(stream: string, name: string, sequence?: number): Promise<void> {
    await this.manage((api) => api.consumers.reset(stream, name, sequence));
  }

  consume(consumer: ConsumerState, listener: FeedListener): Feed {
    return new NatsFeed(this.connection, consumer, listener);
  }

  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck> {
    const send = (): Promise<PublishAck> => this.send(subject, data, headers, timeout);
    return send().catch((error: unknown) => {
      if (!this.recover || !isStorageFull(error)) throw error;
      return this.recover(subject, error, send);
    });
  }

  onStorageFull(recover: StorageRecovery): void {
    this.recover = recover;
  }

  private async send(
    subject: string,
    data: Uint8Array,
    headers?: MessageHeaders,
    timeout?: number,
  ): Promise<PublishAck> {
    const ack = await this.request<{ stream?: string; seq?: number; duplicate?: boolean }>(subject, data, {
      headers,
      timeout,
    });
    if (typeof ack.stream !== 'string' || typeof ack.seq !== 'number') throw notJetStream(subject);
    // A 2.10 cluster answers this way if it has seen the id on a message that it has not stored, and may never store.
    if (ack.duplicate && ack.seq === 0) {
      throw new BrokerError('unavailable', 'a message with this id is being stored', ApiCode.duplicateIdInFlight);
    }
    return { stream: ack.stream, sequence: ack.seq, duplicate: ack.duplicate === true };
  }

  async read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    const get = (): Promise<{ message?: ApiMessage }> =>
      this.request(`$JS.API.STREAM.MSG.GET.${stream}`, JSON.stringify(query), { expected: ApiCode.messageNotFound });
    const { message } = await (largest === undefined ? get() : this.readBudget.run(stream, largest, get));
    return message && fromApiMessage(stream, message);
  }

  sequences(stream: string, range: SequenceRange): Promise<number[]> {
    return this.manage((api) => listSequences(api, stream, range));
  }

  async countSubjects(stream: string, filter: string): Promise<number> {
    // An offset past the end makes the server send the total without the subjects.
    const query = JSON.stringify({ subjects_filter: filter, offset: 2 ** 31 - 1 });
    return (await this.request<{ total: number }>(`$JS.API.STREAM.INFO.${stream}`, query)).total;
  }

  async remove(stream: string, sequence: number): Promise<boolean> {
    try {
      await this.request(`$JS.API.STREAM.MSG.DELETE.${stream}`, JSON.stringify({ seq: sequence, no_erase: true }));
      return true;
    } catch (error) {
      const gone =
        failedWith(error, ApiCode.sequenceNotFound, ApiCode.messageDeleteFailed) && /found/.test(error.message);
      if (!gone) throw error;
      return false;
    }
  }

  async purge(stream: string, keepFrom: number, filter?: string): Promise<void> {
    await this.manage((api) => api.streams.purge(stream, { seq: keepFrom, filter }));
  }

  signal(subject: string): void {
    this.connection.live?.publish(subject);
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
      this.manage((api) => api.consumers.info(stream, name)),
    );
    if (info?.cluster?.replicas?.length) this.replicated.add(stream);
    // A server that has just started answers instead of the leader, with zeros or with old counts.
    if (info && this.replicated.has(stream) && !info.cluster?.leader) {
      throw new BrokerError('unavailable', `a server that is not the leader of consumer ${name} answered for it`);
    }
    return info;
  }

  private async call<T>(work: (nats: NatsConnection) => Promise<T>, timeout = REQUEST_TIMEOUT): Promise<T> {
    try {
      return await work(this.connection.live ?? (await this.connection.whenLive(timeout)));
    } catch (error) {
      throw toBrokerError(error);
    }
  }

  private manage<T>(work: (api: JetStreamManager) => Promise<T>): Promise<T> {
    const options = { apiPrefix: this.apiPrefix, checkAPI: false, timeout: REQUEST_TIMEOUT };
    return this.call(async (nats) => work(await jetstreamManager(nats, options)));
  }

  private async request<T>(
    subject: string,
    body: Uint8Array | string,
    { headers, timeout: wantedTimeout = REQUEST_TIMEOUT, expected }: RequestOptions = {},
  ): Promise<T> {
    const timeout = clamp(Math.ceil(wantedTimeout), 1, REQUEST_TIMEOUT);
    const reply = await this.call(() => this.connection.request(subject, body, timeout, headers), timeout);
    let answer: (T & { error?: ApiError }) | null;
    try {
      answer = reply.json();
    } catch {
      throw notJetStream(subject);
    }
    if (!answer) throw notJetStream(subject);
    if (answer.error && (expected === undefined || answer.error.err_code !== expected))
      throw fromApiError(answer.error);
    return answer;
  }
}

function notJetStream(subject: string): BrokerError {
  return new BrokerError('no-responders', `a subscriber that is not a stream answered on ${subject}`);
}

async function all<T>(pages: AsyncIterable<T>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of pages) items.push(item);
  return items;
}
