import { BrokerError, type ConsumerState, type SourceState, type StreamState } from '../../broker/broker.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { apiOf, sourceFilters } from '../../core/topology/sources.js';
import { finishesWithin } from '../../util/clock.js';
import { type Link, sameFilters } from './link.js';
import { type OriginChange, originChange } from './new-origin.js';
import type { SourceRecord } from './records.js';
import type { SourcingContext } from './context.js';

/** How both ends of a source stand. */
export interface SourceInspection extends OriginSide {
  readonly link: Link;
  readonly copy: StreamState | undefined;
  readonly record: SourceRecord | undefined;
  readonly originChange: OriginChange;
  /** What the copy says of this source. */
  readonly state: Pick<SourceState, 'lag' | 'silence' | 'error'>;
  /** Whether the copy has stopped listening for the consumer that it had. See `LISTENS_FOR`. */
  readonly hasLetGo: boolean;
  /** Of the copy's server. */
  readonly version: string;
}

interface OriginSide {
  /** Why the origin could not be asked. */
  readonly failure?: BrokerError;
  readonly origin?: StreamState;
  /** The durable consumer that feeds the copy, whoever made it. */
  readonly consumer?: ConsumerState;
  /** The origin's other consumers, where they matter. */
  readonly others?: ConsumerState[];
}

/** How long start-up and a status wait for an origin. */
export const SHORT_WAIT = 1500;
/** Outlasts a request, so that a slow link is not taken for a broken one. */
export const LONG_WAIT = 15_000;

/**
 * A copy gives up a silent consumer after 10 to 20 seconds. Until then it takes a new consumer of that name for the old,
 * drops its first deliveries as repeats, and acknowledges them. So none may be made sooner.
 */
export const LISTENS_FOR = 22_000;

/** Only reads. It rejects if the copy's own JetStream fails, and not if the origin's does. */
export async function inspectSource(
  { broker, clock, sources }: SourcingContext,
  link: Link,
  patience: number,
): Promise<SourceInspection> {
  const copy = await broker.stream(link.stream);
  // Before the consumer, as another instance writes it after: else a consumer that is just being made would seem lost.
  const record = copy && (await sources.read(link, copy));
  const asking = askOrigin(link, broker.domain);
  const side = (await finishesWithin(clock, patience, asking))
    ? await asking
    : { failure: new BrokerError('unavailable', 'it did not answer in time') };
  const ends = { link, copy, record, ...side };
  const change = await originChange(broker, ends);
  return { ...ends, ...stateOf(link, copy), originChange: change, version: broker.serverVersion };
}

/** Whether the server made that consumer, for this link's stream. */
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
    const all = retention === 'workqueue' || (retention === 'interest' && !named) ? await link.api.consumers(name) : [];
    const own = all.filter((each) => isServerMadeFor(link, each, domain));
    return {
      origin,
      consumer: named ? bound : own.find(({ config }) => sameFilters(filtersOf(config), link.filters)),
      // The server removes its own consumer of a source that has changed.
      others: all.filter((each) => each.name !== named?.name && !own.includes(each)),
    };
  } catch (error) {
    if (error instanceof BrokerError) return { failure: error };
    throw error;
  }
}

/** The server does not say which consumer a state belongs to, so of those that look alike the worst is taken. */
function stateOf({ source }: Link, copy: StreamState | undefined): Pick<SourceInspection, 'state' | 'hasLetGo'> {
  const alike = (copy?.origins ?? []).filter(
    (each) =>
      each.name === source.name &&
      apiOf(each) === apiOf(source) &&
      // It leaves out a mirror's filter.
      (copy?.config.mirror || sameFilters(sourceFilters(each), sourceFilters(source))),
  );
  const state = {
    lag: Math.max(0, ...alike.map(({ lag }) => lag)),
    silence: alike.length > 0 ? Math.max(...alike.map(({ silence }) => silence)) : Infinity,
    error: alike.find(({ error }) => error)?.error,
  };
  return { state, hasLetGo: alike.length > 0 && alike.every(({ silence }) => silence > LISTENS_FOR) };
}
