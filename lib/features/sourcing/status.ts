import { filtersOf } from '../../core/topology/consumers.js';
import { mapBounded } from '../../util/map-bounded.js';
import { linksOf } from './link.js';
import { problemsOrStall } from './stall.js';
import { SHORT_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import type { SourcingContext } from './context.js';

/** The state of one source or mirror of a stream. */
export interface SourceStatus {
  /** The stream that holds the copy. */
  stream: string;
  /** Whether this is one of the stream's sources, or its mirror. */
  kind: 'source' | 'mirror';
  /** The stream that is copied. It is empty if `stream` itself is gone. */
  origin: string;
  /** The origin's JetStream domain, if the source names one. */
  domain: string | undefined;
  /** The durable consumer on the origin. An origin with limits retention has none, unless the source names one. */
  consumer: string | undefined;
  /** The origin's subjects that are copied. */
  filters: string[];
  /**
   * How many messages are not yet confirmed as copied. If there is no consumer that can be read, this is the last
   * figure that the copy reported.
   */
  lag: number;
  /** Whether copying is paused. It is `false` while the origin cannot be reached. */
  paused: boolean;
  /** The problems that stop messages or put them at risk, each with its fix. A pause does not count as a problem. */
  problems: string[];
}

/**
 * @internal Reads the sources of these streams. It needs no declarations, and waits less than two seconds for an
 * origin.
 */
export async function readSources(
  context: SourcingContext,
  streams: string[],
  stallAfter?: number,
): Promise<SourceStatus[]> {
  const { broker, settings } = context;
  const statuses = await mapBounded([...new Set(streams)], async (stream) => {
    const copy = await broker.stream(stream);
    if (!copy) return [gone(stream)];
    return mapBounded(linksOf(broker, settings.service, copy.config), async (link) =>
      statusOf(context, await inspectSource(context, link, SHORT_WAIT), stallAfter),
    );
  });
  return statuses.flat();
}

function statusOf(context: SourcingContext, found: SourceInspection, stallAfter: number | undefined): SourceStatus {
  const { link, consumer, state } = found;
  const config = consumer?.config ?? found.record?.consumer;
  return {
    stream: link.stream,
    kind: link.isMirror ? 'mirror' : 'source',
    origin: link.source.name,
    domain: link.domain,
    consumer: link.source.consumer?.name ?? consumer?.name,
    filters: config ? filtersOf(config) : link.filters,
    lag: consumer ? consumer.lag + consumer.unsettled : state.lag,
    paused: consumer?.paused ?? false,
    problems: found.origin || context.timings.requiresOrigins ? problemsOrStall(found, stallAfter) : [],
  };
}

function gone(stream: string): SourceStatus {
  const unknown = { origin: '', domain: undefined, consumer: undefined, filters: [], lag: 0, paused: false };
  const problems = [`The stream ${stream} is gone. If it is still declared, restart the service to recreate it.`];
  return { stream, kind: 'source', ...unknown, problems };
}
