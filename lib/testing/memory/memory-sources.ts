import { BrokerError, type OriginApi, type SourceState, type StreamSource } from '../../broker/broker.js';
import { headersFrom } from '../../broker/headers.js';
import { sourceFilters, sourcesOf } from '../../core/topology/sources.js';
import type { Clock } from '../../util/clock.js';
import { MemoryConsumer } from './memory-consumer.js';
import type { MemoryMessage, MemoryStream } from './memory-stream.js';
import { sourcedSubject } from './transforms.js';

const refuse = (): Promise<never> =>
  Promise.reject(new BrokerError('no-responders', 'the test harness has no other domain or account'));

export const UNREACHABLE: OriginApi = {
  stream: refuse,
  consumer: refuse,
  consumers: refuse,
  createConsumer: refuse,
  updateConsumer: refuse,
  pauseConsumer: refuse,
};

/** Copies messages between streams: directly, or through a durable consumer where a server would use one. */
export class MemorySources {
  private readonly durables = new Map<StreamSource, { consumer: MemoryConsumer; target: MemoryStream }>();

  constructor(
    private readonly streams: ReadonlyMap<string, MemoryStream>,
    private readonly consumers: MemoryConsumer[],
    private readonly clock: Clock,
    private readonly wake: () => void,
  ) {}

  /** Starts the sources of a new stream. */
  attach(target: MemoryStream): void {
    for (const source of sourcesOf(target.config)) {
      const origin = this.originOf(source);
      if (!origin) continue;
      const consumer = this.durableOf(source, origin, target);
      if (consumer) this.durables.set(source, { consumer, target });
      const start = source.opt_start_seq ?? 0;
      const since = Date.parse(source.opt_start_time ?? '') || 0;
      for (const message of consumer ? [] : origin.all()) {
        if (message.sequence >= start && message.storedAtMillis >= since) this.copy(message, source, target);
      }
    }
    this.pump();
  }

  states({ config }: MemoryStream): SourceState[] {
    return sourcesOf(config).map((source) => ({ ...source, lag: 0, silence: 0, error: undefined }));
  }

  spread(message: MemoryMessage): void {
    this.copyTo(message, (source) => !source.external && source.name === message.stream && !this.durables.has(source));
    this.pump();
  }

  /** Copies the message as if it were stored in each origin that the harness does not have. */
  spreadFromAbsent(message: MemoryMessage): void {
    this.copyTo(message, (source) => !this.originOf(source));
  }

  /** Copies the messages that the durable consumers have not delivered yet. */
  pump(): void {
    for (const [source, { consumer, target }] of this.durables) {
      for (let next = consumer.next(); next; next = consumer.next()) {
        const message = consumer.stream.get(next.sequence)!;
        consumer.finish(next.sequence);
        this.copy(message, source, target);
      }
    }
  }

  private originOf({ name, external }: StreamSource): MemoryStream | undefined {
    return external ? undefined : this.streams.get(name);
  }

  private durableOf(source: StreamSource, origin: MemoryStream, target: MemoryStream): MemoryConsumer | undefined {
    const named = source.consumer?.name;
    if (named) return this.consumers.find(({ stream, name }) => stream === origin && name === named);
    if (origin.config.retention === 'limits') return undefined;
    const kind = target.config.mirror ? 'mirror' : 'src';
    const config = {
      durable_name: `JS_${kind.toUpperCase()}_${this.consumers.length}`,
      ack_policy: 'flow_control' as const,
      deliver_subject: `$JS.S.${this.consumers.length}`,
      filter_subjects: sourceFilters(source),
      metadata: { [`_nats.${kind}.stream`]: target.config.name },
    };
    const consumer = new MemoryConsumer(origin, config, this.clock, this.wake);
    this.consumers.push(consumer);
    return consumer;
  }

  private copyTo(message: MemoryMessage, takes: (source: StreamSource) => boolean): void {
    for (const target of this.streams.values()) {
      for (const source of sourcesOf(target.config).filter(takes)) this.copy(message, source, target);
    }
  }

  private copy(message: MemoryMessage, source: StreamSource, target: MemoryStream): void {
    const subject = sourcedSubject(source, message.subject);
    if (subject === undefined) return;
    const origin: [string, string[]] = ['Nats-Stream-Source', [`${source.name} ${message.sequence}`]];
    const headers = target.config.mirror ? message.headers : headersFrom([...message.headers, origin]);
    this.spread(target.append(subject, message.data, headers));
    this.wake();
  }
}
