import { domainIn } from '../../broker/address.js';
import type { Broker, ConsumerConfig, NewConsumer, NewStream, OriginApi, StreamSource } from '../../broker/broker.js';
import type { JetStreamSourceOptions } from '../../core/config/stream-options.js';
import { FORMAT, FORMAT_METADATA, SERVICE_METADATA } from '../../core/topology/names.js';
import { apiOf, sourceFilters, sourcesOf, toServerSource } from '../../core/topology/sources.js';

/** One source or mirror of one stream. */
export interface Link {
  readonly service: string;
  /** The stream that holds the copy. */
  readonly stream: string;
  readonly isMirror: boolean;
  /** The source, in the form that the server stores. */
  readonly source: StreamSource;
  readonly filters: string[];
  /** The origin's domain, if the source names one. */
  readonly domain: string | undefined;
  /** How errors and log lines name the origin. */
  readonly originLabel: string;
  readonly api: OriginApi;
  /** The consumer that the source asks for, if it names one. */
  readonly wanted: NewConsumer | undefined;
  /**
   * If true, a new consumer's window is one message until its first ack, which the server then sends at once.
   *
   * The server resets the consumer whenever it resumes copying, as after an election or a refusal. While the ack floor
   * is 0, the answer to that reset can already count the deliveries that follow it. The server then skips those messages
   * and acks them, so a work-queue or interest origin removes them.
   */
  readonly startsNarrow?: boolean;
}

/** One second, in nanoseconds. The server allows no other heartbeat on a sourcing consumer. */
const HEARTBEAT = 1e9;

/**
 * Returns the links of a stream. `config` is a declaration, or the configuration that the server holds. The server's
 * version lacks the settings that were put on the consumer.
 */
export function linksOf(broker: Broker, service: string, config: NewStream): Link[] {
  return sourcesOf<JetStreamSourceOptions>(config).map((declared) => {
    const source = toServerSource(declared, config.name, broker.domain);
    const api = apiOf(source);
    const domain = domainIn(api ?? '');
    return {
      service,
      stream: config.name,
      isMirror: Boolean(config.mirror),
      source,
      filters: sourceFilters(declared),
      domain,
      originLabel: `${source.name}${domain ? ` in the domain ${domain}` : api ? ` behind ${api}` : ''}`,
      api: api ? broker.external(api) : broker,
      wanted: source.consumer && consumerConfig(service, declared, source.consumer),
    };
  });
}

export function filterConfig(filters: string[]): Pick<ConsumerConfig, 'filter_subject' | 'filter_subjects'> {
  return filters.length > 1
    ? { filter_subject: undefined, filter_subjects: filters }
    : { filter_subject: filters[0] === '>' ? undefined : filters[0], filter_subjects: undefined };
}

export function sameFilters(first: readonly string[], second: readonly string[]): boolean {
  return first.length === second.length && first.every((filter) => second.includes(filter));
}

function consumerConfig(
  service: string,
  declared: JetStreamSourceOptions,
  { name, deliver_subject: subject }: NonNullable<StreamSource['consumer']>,
): NewConsumer {
  return {
    durable_name: name,
    deliver_subject: subject,
    ack_policy: 'flow_control',
    flow_control: true,
    idle_heartbeat: HEARTBEAT,
    max_deliver: -1,
    max_ack_pending: declared.consumer?.max_ack_pending,
    replay_policy: declared.consumer?.replay_policy ?? 'instant',
    ...filterConfig(sourceFilters(declared)),
    ...startConfig(declared),
    metadata: { [SERVICE_METADATA]: service, [FORMAT_METADATA]: FORMAT },
  };
}

function startConfig(source: JetStreamSourceOptions): Partial<ConsumerConfig> {
  const { opt_start_seq: sequence = 0, opt_start_time: time } = source;
  if (sequence > 1) return { deliver_policy: 'by_start_sequence', opt_start_seq: sequence };
  if (time) return { deliver_policy: 'by_start_time', opt_start_time: time };
  return { deliver_policy: source.consumer?.deliver_policy ?? 'all' };
}
