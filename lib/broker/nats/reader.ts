import {
  ApiCode,
  failedWith,
  type MessageHead,
  type MessageQuery,
  type StoredMessage,
  type StreamConfig,
  toHead,
  unless,
} from '../broker.js';
import { isUnsafeRead, readableBytes, SMALL_RECORDS_METADATA, unsafeRead } from '../read-size.js';
import type { JetStreamApi } from './api.js';
import { createSubject, deliverHead, deliverWhole } from './deliver-one.js';
import { type ApiMessage, fromApiMessage } from './message.js';
import { ReadBudget } from './read-budget.js';
import type { StreamServers } from './stream-servers.js';

/** The library's buckets, whose records are all far below `max_payload`. */
const OWN_BUCKETS = 'KV_njs1-';
const PARTITION_STREAMS = 'njs1-partitions-';
const OWN_STREAMS = 'njs1-';
/** Room for the header that the server adds to a message when it copies it. */
const SOURCE_HEADER_BYTES = 512;

interface ReaderOptions {
  /** False if nothing may be created, or if deliveries cannot reach this account's inbox. */
  readonly usesConsumers: boolean;
  /** If false, a read is refused only if the stream is known to hold a large message, and not if it may. */
  readonly isStrict: boolean;
}

/**
 * Reads single messages from a stream's leader. The usual request, `MSG.GET`, returns the message in Base64. Where that
 * reply could be too large for a leaf-node link, a temporary consumer delivers the message instead. A direct get would
 * not do: the headers that it adds can also exceed `max_payload`, and a stale replica may answer it.
 */
export class MessageReader {
  private readonly budget = new ReadBudget();

  constructor(
    private readonly api: JetStreamApi,
    private readonly servers: StreamServers,
    private readonly options: ReaderOptions,
  ) {}

  /** See `Broker.read`. */
  read(stream: string, query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    const get = (): Promise<StoredMessage | undefined> => this.get(stream, query);
    const read = (): Promise<StoredMessage | undefined> =>
      this.isKnownSafe(stream, largest) ? get() : this.readSafely(stream, get, () => this.readBySize(stream, query));
    return largest === undefined ? read() : this.budget.run(stream, largest, read);
  }

  /** See `Broker.readHead`. */
  readHead(stream: string, query: MessageQuery, largest?: number): Promise<MessageHead | undefined> {
    const get = (): Promise<MessageHead | undefined> =>
      this.get(stream, query).then((message) => message && toHead(message));
    const read = (): Promise<MessageHead | undefined> =>
      this.isKnownSafe(stream, largest)
        ? get()
        : this.readSafely(stream, get, () => deliverHead(this.api, stream, query));
    return largest === undefined ? read() : this.budget.run(stream, largest, read);
  }

  private get readable(): number {
    return readableBytes(this.api.connection.maxPayload);
  }

  private async get(stream: string, query: MessageQuery): Promise<StoredMessage | undefined> {
    const { message } = await this.api.request<{ message?: ApiMessage }>(
      `$JS.API.STREAM.MSG.GET.${stream}`,
      JSON.stringify(query),
      { expected: ApiCode.messageNotFound },
    );
    return message && fromApiMessage(stream, message);
  }

  private async readSafely<T>(stream: string, get: () => Promise<T>, deliver: () => Promise<T>): Promise<T> {
    if (!(await this.needsConsumer(stream, this.options.usesConsumers))) return get();
    try {
      return await deliver();
    } catch (error) {
      // A limit, such as `max_consumers`, can refuse the consumer. `MSG.GET` may still be safe enough.
      if (!failedWith(error, 'refused') || isUnsafeRead(error)) throw error;
      await this.needsConsumer(stream, false);
      return get();
    }
  }

  private async readBySize(stream: string, query: MessageQuery): Promise<StoredMessage | undefined> {
    const head = await deliverHead(this.api, stream, query);
    if (!head) return undefined;
    const { sequence, size } = head;
    if (size > this.api.connection.maxPayload) {
      throw unsafeRead(stream, `Message ${sequence} has ${size} bytes. Connect to the server that holds the stream`);
    }
    // The message may have been removed since, and then another one may answer the query.
    const small = size <= this.readable ? await this.get(stream, { seq: sequence }) : undefined;
    return small ?? deliverWhole(this.api, stream, query);
  }

  private isKnownSafe(stream: string, largest = Infinity): boolean {
    return largest <= this.readable || stream.startsWith(OWN_BUCKETS) || this.servers.known(stream)?.link === 'none';
  }

  /** Returns false if `MSG.GET` is safe. It throws if there is no safe way to read. */
  private async needsConsumer(stream: string, usesConsumers: boolean): Promise<boolean> {
    const { servers } = this;
    const state = await servers.find(stream);
    if (!state) {
      if (servers.latest?.link !== 'certain' || !this.options.isStrict) return false;
      throw unsafeRead(stream, `Grant the permission to publish to $JS.API.STREAM.INFO.${stream}`);
    }
    const { config, link } = state;
    if (link === 'none' || (await this.largestIn(config)) <= this.readable) return false;
    // A consumer is preferred to the mark, because an earlier release writes large records to a marked stream too.
    const isMarked = config.metadata?.[SMALL_RECORDS_METADATA] !== undefined;
    if (isMarked && link === 'possible') return false;
    // On other streams, an unacked delivery would keep the server from removing the message.
    const takesConsumers = usesConsumers && config.retention === 'limits';
    if (takesConsumers && (await servers.mayPublish(createSubject(stream)))) return true;
    // A gateway carries replies of any size, so a read is refused only if the link is certain.
    if (isMarked || link === 'possible') return false;
    const { bytes, messages } = (await servers.find(stream, 0))!;
    if (bytes <= this.readable * (this.options.isStrict ? 1 : messages)) return false;
    const fixes = [
      takesConsumers && `grant the permission to publish to ${createSubject(stream, '*')}`,
      (!stream.startsWith(OWN_STREAMS) || stream.startsWith(PARTITION_STREAMS)) &&
        `set the \`max_msg_size\` of ${originOf(config) ?? stream} to ${this.readable - SOURCE_HEADER_BYTES} or less`,
      'connect to the server that holds the stream',
    ];
    throw unsafeRead(stream, `To read it, ${fixes.filter(Boolean).join(', or ')}`);
  }

  /** Returns the size limit of the stream's messages. A partition stream has that of its origin. */
  private async largestIn(config: StreamConfig): Promise<number> {
    if (config.max_msg_size > 0) return config.max_msg_size;
    const name = originOf(config);
    const origin = name === undefined ? undefined : await unless([ApiCode.streamNotFound], this.servers.find(name));
    return origin && origin.config.max_msg_size > 0 ? origin.config.max_msg_size + SOURCE_HEADER_BYTES : Infinity;
  }
}

function originOf({ name, sources }: StreamConfig): string | undefined {
  return name.startsWith(PARTITION_STREAMS) ? sources?.[0]?.name : undefined;
}
