import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { JetStreamAdminError } from '../../core/errors.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { orderStream } from '../../core/topology/names.js';
import { canStore } from '../../core/topology/stored-subjects.js';
import type { Assembly } from '../../create-engine.js';
import { findLayout, type Layout } from '../../features/ordering/layout.js';
import { mapBounded } from '../../util/map-bounded.js';
import { overlaps } from '../../util/subject.js';
import { show } from '../../util/text.js';
import type { Peers } from '../peers.js';
import { requirePermission } from '../require-permission.js';
import { RetryFinder } from '../retries/finder.js';
import { consumerRecords, serviceNames } from '../services.js';
import type { Search } from './search.js';
import { isOwnStream } from './streams.js';

const LOOK_UPS_AT_ONCE = 16;

/** A handler that may have received a matching message. */
export interface Handler extends ConsumerRecord {
  readonly service: string;
  readonly assembly: Assembly;
  /** Its subjects. There are none if its consumer is gone or cannot be read, and then only its records are searched. */
  readonly filters: readonly string[];
  /**
   * Its consumers, as they were before any message or record was read. A worker stores a record before it settles the
   * message, so a message that was settled by then cannot get one unnoticed.
   */
  readonly states: readonly ConsumerState[];
  /** Set if its consumers could be read. */
  readonly retries?: RetryFinder;
  /** Set if it is ordered or grouped. */
  readonly layout?: Layout | undefined;
  /** Its partition stream, if it has one. */
  readonly partitions?: StreamState | undefined;
}

/** Where a subject's messages can be. */
export interface Scope {
  readonly streams: ReadonlyMap<string, StreamState>;
  readonly handlers: readonly Handler[];
}

type Known = Omit<Handler, 'filters' | 'states'>;

/** Finds the streams that can hold the subject, and the handlers that can receive it. */
export async function findScope(search: Search, peers: Peers, services: readonly string[]): Promise<Scope> {
  const { broker, filter } = search;
  const known = (await mapBounded(services, (name) => handlersOf(search, peers, name), LOOK_UPS_AT_ONCE)).flat();
  const listed = (await search.tolerate('The list of streams', () => broker.streamsFor(filter))) ?? [];
  // A stream that only sources or mirrors has no subjects, so it is known only from its handlers.
  const names = [...new Set([...listed, ...known.map(({ stream }) => stream)])].filter((name) => !isOwnStream(name));
  const streams = new Map<string, StreamState>();
  const deleted = new Set<string>();
  const readStream = (name: string): Promise<void> =>
    search.tolerate(`The stream ${name}`, async () => {
      const stream = await search.stream(name);
      if (!stream) return void deleted.add(name);
      if (!listed.includes(name) && !canStore(stream.config, filter)) return;
      await requirePermission(broker, 'MSG.GET', name);
      streams.set(name, stream);
    });
  await mapBounded(names, readStream, LOOK_UPS_AT_ONCE);
  const reading = known.filter(({ stream }) => streams.has(stream) || deleted.has(stream));
  const handlers = await mapBounded(reading, (handler) => locate(search, handler), LOOK_UPS_AT_ONCE);
  const mayReceive = ({ filters }: Handler): boolean =>
    filters.length === 0 || filters.some((each) => overlaps(each, filter));
  const receiving = handlers.filter(mayReceive);
  for (const { kind, stream, consumer, service } of receiving) {
    if (kind !== 'staged' || (streams.get(stream)?.config.retention ?? 'limits') === 'limits') continue;
    search.note(`A message that ${consumer} of ${service} has staged can leave ${stream}, and is then not listed.`);
  }
  return { streams, handlers: receiving };
}

/** @throws JetStreamAdminError if `only` is not a service of the account. */
export async function findServices(search: Search, own: string, only: string | undefined): Promise<string[]> {
  const all = await search.tolerate('The list of services', () => serviceNames(search.broker));
  if (only === undefined) return all ?? [own];
  if (!all || all.includes(only)) return [only];
  const known = all.length > 0 ? `The known services are: ${all.join(', ')}.` : 'No other service is known.';
  throw new JetStreamAdminError('not-found', `No service ${show(only)} has started in this NATS account. ${known}`);
}

export function isKeyed({ kind }: ConsumerRecord): boolean {
  return kind === 'ordered' || kind === 'group';
}

/** Returns true if the handler reads a partition stream. Its records then have the copy's `storedAt`. */
export function hasCopy(record: ConsumerRecord): boolean {
  return isKeyed(record) && record.copy !== false;
}

async function handlersOf(search: Search, peers: Peers, service: string): Promise<Known[]> {
  const assembly = await peers.of(service);
  const records = await search.tolerate(`The handlers of ${service}`, () => consumerRecords(assembly));
  return (records ?? []).map((record) => ({ ...record, service, assembly }));
}

async function locate(search: Search, known: Known): Promise<Handler> {
  const { service, consumer, assembly } = known;
  const handler = await search.tolerate(`The consumer ${consumer} of ${service}`, async (): Promise<Handler> => {
    const located = await assembly.directory.locate(known);
    const { states } = located;
    const retries = new RetryFinder(assembly, located);
    if (!hasCopy(known)) {
      const filters = states.flatMap(({ config }) => filtersOf(config));
      return { ...known, states, retries, filters, layout: states[0] && findLayout(states[0].config) };
    }
    const partitions = await search.stream(orderStream(service, consumer));
    const layout = partitions && findLayout(partitions.config);
    if (partitions && !layout) search.note(`The layout of ${consumer} is corrupt, so only its records were searched.`);
    return { ...known, states, retries, layout, partitions, filters: layout ? [layout.filter] : [] };
  });
  return handler ?? { ...known, states: [], filters: [] };
}
