import { BrokerError, type Message, type PublishAck } from '../broker/broker.js';
import type { MessageHeaders } from '../broker/headers.js';
import { layoutOf, originalSubject } from '../features/ordering/layout.js';
import { originSequence } from '../features/ordering/copy/sourced-message.js';
import type { Outgoing } from '../features/publishing/outgoing.js';
import type { Route } from '../core/runtime/route.js';
import { SCHEDULE_TARGET } from '../broker/timing-headers.js';
import { BROADCAST_METADATA, carrierFilter, isCarrier, isOwnSubject, LAYOUT_METADATA } from '../core/topology/names.js';
import { covers } from '../util/subject.js';
import { MemoryBroker } from './memory/memory-broker.js';
import type { MemoryConsumer } from './memory/memory-consumer.js';
import { schedule } from './memory/memory-schedules.js';
import type { MemoryMessage, MemoryStream } from './memory/memory-stream.js';

/** The stream that holds every subject that no other stream holds. */
const OTHER_SERVICES = 'OTHER_SERVICES';

/** The in-memory broker, plus what a test needs: other services' streams, a record of publishes, and faults. */
export class HarnessBroker extends MemoryBroker {
  /** What the application and the test have published, without the transport's own writes. */
  readonly log: MemoryMessage[] = [];
  /** Subject filters. Each makes one of the application's publishes fail. */
  readonly publishesToFail: string[] = [];
  /** Subject filters. Each makes one ack get lost. */
  readonly acksToLose: string[] = [];
  onAckLost: () => void = () => {};

  override losesAck = ({ stream }: MemoryConsumer, { subject }: Message): boolean => {
    const loses = takeMatch(this.acksToLose, isPartitioned(stream) ? originalSubject(subject) : subject);
    if (loses) this.onAckLost();
    return loses;
  };

  /**
   * Creates what the handlers expect to exist already: the streams that they name, and the consumers that they bind.
   */
  async supply(routes: readonly Pick<Route, 'consumer' | 'pattern' | 'options'>[]): Promise<void> {
    const declared = new Set(this.streams.keys());
    for (const { options, pattern } of routes) {
      if (!options.stream || declared.has(options.stream)) continue;
      const stream = this.streams.get(options.stream) ?? this.addSupplied(options.stream);
      // If a declared stream holds the subject, the named stream can only be a copy of it.
      const origin = this.overlapping(pattern.filter).find(({ config }) => declared.has(config.name));
      if (origin) stream.config.sources = [{ name: origin.config.name }];
      else stream.config.subjects.push(pattern.filter);
    }
    for (const { options, pattern, consumer } of routes) {
      if (!options.bind) continue;
      const stream = options.stream ?? (await this.streamsFor(pattern.filter))[0]!;
      await this.createConsumer(stream, {
        durable_name: consumer,
        ack_policy: 'explicit',
        filter_subject: pattern.filter,
      });
    }
  }

  override async streamsFor(filter: string): Promise<string[]> {
    const names = await super.streamsFor(filter);
    return names.length > 0 || isOwnSubject(filter) ? names : [this.otherServices().config.name];
  }

  override publish(subject: string, data: Uint8Array, headers?: MessageHeaders): Promise<PublishAck> {
    const target = (isCarrier(subject) && headers?.get(SCHEDULE_TARGET)) || subject;
    if (!isOwnSubject(target) && takeMatch(this.publishesToFail, target)) {
      return Promise.reject(new BrokerError('refused', 'the test harness was told to fail this publish'));
    }
    return super.publish(subject, data, headers);
  }

  /** Publishes as another service would. `publishesToFail` does not apply. */
  inject({ subject, data, headers }: Outgoing): PublishAck {
    return this.store(subject, data, headers);
  }

  /** Redelivers the message. Returns false if no consumer has received it. */
  redeliver(stream: string, sequence: number, only: string | undefined): boolean {
    const had = this.allConsumers.flatMap((consumer) => {
      if (consumer.config.deliver_subject) return [];
      const { name, message } = this.asSeenBy(consumer, stream, sequence);
      return message && consumer.matches(message.subject) && (only ?? name) === name ? [{ consumer, message }] : [];
    });
    for (const { consumer, message } of had) consumer.redeliver(message);
    return had.length > 0;
  }

  /**
   * Returns the message and the consumer name as the handler sees them. A partition's consumer reads a copy of the
   * message, and uses its handler's consumer name.
   */
  private asSeenBy(
    consumer: MemoryConsumer,
    stream: string,
    sequence: number,
  ): { name: string; message?: MemoryMessage | undefined } {
    const { config } = consumer.stream;
    if (isPartitioned(consumer.stream)) {
      const { consumer: name, origin } = layoutOf(config);
      return {
        name,
        message: consumer.stream.all().find(({ headers }) => origin === stream && originSequence(headers) === sequence),
      };
    }
    const name = consumer.config.metadata?.[BROADCAST_METADATA] ?? consumer.name;
    if (config.name !== stream) return { name };
    // The log is searched first, because a work queue removes a message when it is acked.
    const logged = this.log.find((each) => each.stream === stream && each.sequence === sequence);
    return { name, message: logged ?? consumer.stream.get(sequence) };
  }

  protected override stored(message: MemoryMessage): void {
    if (!isOwnSubject(message.subject)) this.log.push(message);
    // Other services' streams stand in for the origins that the application does not declare.
    if (message.stream === OTHER_SERVICES) this.sources.spreadFromAbsent(message);
    schedule(message, this.streams.get(message.stream)!, this.clock, (...due) => this.store(...due));
    super.stored(message);
  }

  protected override streamHolding(subject: string): MemoryStream | undefined {
    return super.streamHolding(subject) ?? (isOwnSubject(subject) ? undefined : this.otherServices());
  }

  private otherServices(): MemoryStream {
    return this.streams.get(OTHER_SERVICES) ?? this.addSupplied(OTHER_SERVICES);
  }

  /** Adds another service's stream. Its real configuration is unknown, so it allows both schedules and TTLs. */
  private addSupplied(name: string): MemoryStream {
    return this.addStream({ name, subjects: [carrierFilter(name)], allow_msg_schedules: true, allow_msg_ttl: true });
  }
}

function isPartitioned({ config }: MemoryStream): boolean {
  return config.metadata?.[LAYOUT_METADATA] !== undefined;
}

function takeMatch(filters: string[], subject: string): boolean {
  const index = filters.findIndex((filter) => covers(filter, subject));
  if (index >= 0) filters.splice(index, 1);
  return index >= 0;
}
