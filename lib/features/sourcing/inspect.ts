import {
  BrokerError,
  type ConsumerState,
  type IsNeeded,
  type SourceState,
  type StreamState,
} from '../../broker/broker.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { apiOf, sourceFilters } from '../../core/topology/sources.js';
import { overlaps } from '../../util/subject.js';
import { finishesWithin } from '../../util/clock.js';
import { type Link, sameFilters } from './link.js';
import { type OriginChange, originChange } from './new-origin.js';
import type { SourceRecord } from './records.js';
import type { SourcingContext } from './context.js';

/** The state of both ends of a source: the origin and the copy. */
export interface SourceInspection extends OriginSide {
  readonly link: Link;
  readonly copy: StreamState | undefined;
  readonly record: SourceRecord | undefined;
  readonly originChange: OriginChange;
  /** What the copy reports about this source. */
  readonly state: Pick<SourceState, 'lag' | 'silence' | 'error'>;
  /** True if the copy has stopped listening for its former consumer. See `LISTENS_FOR`. */
  readonly hasStoppedListening: boolean;
  /** The version of the copy's server. It may be unknown while the copy does not exist. */
  readonly version: string | undefined;
}

interface OriginSide {
  /** Why the origin could not be asked. */
  readonly failure?: BrokerError;
  readonly origin?: StreamState;
  /** The durable consumer that feeds the copy, whoever created it. */
  readonly consumer?: ConsumerState;
  /**
   * The origin's other consumers. They are read only for a work queue, or an interest stream with no named consumer.
   */
  readonly others?: ConsumerState[];
}

/** How long start-up and `status()` wait for an origin. */
export const SHORT_WAIT = 1500;
/** This wait is longer than a request's timeout, so that a slow link is not mistaken for a broken one. */
export const LONG_WAIT = 15_000;

/**
 * How long a copy may still listen for a lost consumer. It gives up after 10 to 20 seconds of silence. Until then, it
 * mistakes a new consumer of the same name for the old one: it drops the first deliveries as duplicates, and acks them.
 * So the consumer must not be recreated sooner.
 */
export const LISTENS_FOR = 22_000;

/**
 * Reads both ends of a source, and changes nothing. It rejects if the copy's JetStream fails. A failure of the origin's
 * JetStream is returned in `failure`.
 */
export async function inspectSource(
  { broker, clock, sources }: SourcingContext,
  link: Link,
  timeout: number,
): Promise<SourceInspection> {
  const copy = await broker.stream(link.stream);
  // The record is read before the consumer, because another instance writes it after creating the consumer. Otherwise a
  // consumer that is being created would look lost.
  const record = copy && (await sources.read(link, copy));
  const asking = askOrigin(link, broker.domain);
  const side = (await finishesWithin(clock, timeout, asking))
    ? await asking
    : { failure: new BrokerError('unavailable', 'it did not answer in time') };
  const ends = { link, copy, record, ...side };
  const change = await originChange(broker, ends);
  const version = copy?.serverVersion ?? (await broker.versionOf());
  return { ...ends, ...stateOf(link, copy), originChange: change, version };
}

/** Returns true if the server itself created that consumer for this link's stream. */
function isServerMadeFor({ stream, isMirror }: Link, { config }: ConsumerState, domain = ''): boolean {
  const prefix = isMirror ? '_nats.mirror' : '_nats.src';
  return config.metadata?.[`${prefix}.stream`] === stream && (config.metadata[`${prefix}.domain`] ?? '') === domain;
}

async function askOrigin(link: Link, domain: string | undefined): Promise<OriginSide> {
  const { name, consumer: named } = link.source;
  try {
    const [origin, bound] = await Promise.all([link.api.stream(name), named && link.api.consumer(name, named.name)]);
    if (!origin) return {};
    const { retention } = origin.config;
    const mayOverlap: IsNeeded = ({ config }) =>
      !config || filtersOf(config).some((one) => link.filters.some((own) => overlaps(one, own)));
    const all =
      retention === 'workqueue' || (retention === 'interest' && !named)
        ? await link.api.consumers(name, mayOverlap)
        : [];
    const own = all.filter((each) => isServerMadeFor(link, each, domain));
    return {
      origin,
      consumer: named ? bound : own.find(({ config }) => sameFilters(filtersOf(config), link.filters)),
      // The server's own consumers are left out, because it removes them when their source changes.
      others: all.filter((each) => each.name !== named?.name && !own.includes(each)),
    };
  } catch (error) {
    if (error instanceof BrokerError) return { failure: error };
    throw error;
  }
}

/** Returns the worst state of the sources that look alike, as the server does not say which consumer each one has. */
function stateOf(
  { source }: Link,
  copy: StreamState | undefined,
): Pick<SourceInspection, 'state' | 'hasStoppedListening'> {
  const alike = (copy?.origins ?? []).filter(
    (each) =>
      each.name === source.name &&
      apiOf(each) === apiOf(source) &&
      // The server does not report a mirror's filter.
      (copy?.config.mirror || sameFilters(sourceFilters(each), sourceFilters(source))),
  );
  const state = {
    lag: Math.max(0, ...alike.map(({ lag }) => lag)),
    silence: alike.length > 0 ? Math.max(...alike.map(({ silence }) => silence)) : Infinity,
    error: alike.find(({ error }) => error)?.error,
  };
  return { state, hasStoppedListening: alike.length > 0 && alike.every(({ silence }) => silence > LISTENS_FOR) };
}
