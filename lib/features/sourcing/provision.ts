import { failedWith, type NewStream, type StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError, refuseIfAny } from '../../core/errors.js';
import type { Route } from '../../core/runtime/route.js';
import type { Services } from '../../core/runtime/services.js';
import { raiseReplicas } from '../../core/storage/replicas.js';
import { apiOf, sourceFilters, sourcesOf } from '../../core/topology/sources.js';
import { notThereYet, setUp } from '../../core/topology/step.js';
import { pauseAfter, sleep } from '../../util/clock.js';
import { overlaps } from '../../util/subject.js';
import { mapBounded } from '../../util/map-bounded.js';
import { type Link, linksOf } from './link.js';
import { mistakesOf } from './problems.js';
import { SHORT_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import { reconcileSource } from './reconcile.js';
import { watchSources } from './watch.js';

/** About two and a half seconds, where the server takes a fifth of one. */
const DURABLE_CHECKS = 6;

/** Applies every declared stream, origins before their copies, and each copy together with its consumers. */
export async function provisionCopies(services: Services, apply: (stream: NewStream) => Promise<void>): Promise<void> {
  const { broker, clock, control, settings } = services;
  const inspections: SourceInspection[] = [];
  for (const stream of originsFirst(settings.streams)) {
    const links = linksOf(broker, settings.service, stream);
    if (links.length === 0) {
      await apply(stream);
      continue;
    }
    const label = `Stream ${stream.name}`;
    await setUp(clock, label, async () => {
      inspections.push(...(await provisionLinks(services, label, stream, links, () => apply(stream))));
      await control.addCopy(stream.name);
    });
  }
  watchSources(services, inspections);
}

/** Sets up the sources of one stream around `apply`, which makes or changes that stream. */
export async function provisionLinks(
  services: Services,
  label: string,
  { num_replicas: replicas = 1 }: NewStream,
  links: readonly Link[],
  apply: () => Promise<void>,
): Promise<SourceInspection[]> {
  const { broker, control } = services;
  const before = await mapBounded(links, (link) => inspectSource(services, link, SHORT_WAIT));
  // Only another JetStream is allowed to be away.
  const failure = before.find(
    ({ link, failure }) => failure && (!link.source.external || failure.failure === 'denied'),
  )?.failure;
  if (failure) throw failure;
  refuseIfAny([...before.flatMap(mistakesOf), ...sharedWorkQueues(before)].map((mistake) => `${label}: ${mistake}`));
  const former = before[0]!.copy;
  if (!(await control.stream.create(replicas))) await raiseReplicas(services, control.stream.name, replicas);

  // A mirror cannot change, and a refusal should leave no consumer behind.
  if (former?.config.mirror) await apply();
  // Consumers come first: a server that misses one waits ten seconds before it looks again.
  const reconciled = await mapBounded(before, (found) => reconcileAtStart(services, label, found));
  if (!former?.config.mirror) await apply();

  const copy = await broker.stream(links[0]!.stream);
  if (!copy) throw notThereYet(links[0]!.stream);
  refuseDropped(label, links, copy);
  if (former) warnOfLeftovers(services, former, copy);
  return mapBounded(reconciled, async (found) =>
    reconcileAtStart(services, label, await withDurable(services, { ...found, copy })),
  );
}

/** The server lets a handler's consumer overlap its own sourcing consumer, and each then takes messages from the other. */
export function refuseCopiedWorkQueue(
  { settings }: Services,
  { label, pattern }: Route,
  { config }: StreamState,
): void {
  if (config.retention !== 'workqueue') return;
  const rival = settings.streams.find((stream) =>
    sourcesOf(stream).some(
      (source) =>
        source.name === config.name &&
        !apiOf(source) &&
        sourceFilters(source).some((each) => overlaps(each, pattern.filter)),
    ),
  );
  if (!rival) return;
  throw new JetStreamConfigurationError(
    `${label}: stream ${config.name} is a work queue, and ${rival.name} takes ${pattern.filter} from it. ` +
      `Set \`stream: '${rival.name}'\` to read the copy, or give ${config.name} interest retention.`,
  );
}

/** An origin that stops answering half-way is left to the background, like one that never did. */
async function reconcileAtStart(services: Services, label: string, found: SourceInspection): Promise<SourceInspection> {
  try {
    return await reconcileSource(services, found, true);
  } catch (error) {
    if (error instanceof JetStreamConfigurationError)
      throw new JetStreamConfigurationError(`${label}: ${error.message}`);
    if (!found.link.source.external || !failedWith(error, 'unavailable', 'no-responders')) throw error;
    return { ...found, origin: undefined, consumer: undefined, failure: error };
  }
}

/** Waits for the server to make its own durable, without which an interest stream drops what is published next. */
async function withDurable(services: Services, first: SourceInspection): Promise<SourceInspection> {
  const isAwaited = ({ link, origin, consumer }: SourceInspection): boolean =>
    !link.wanted && !consumer && origin !== undefined && origin.config.retention !== 'limits';
  let found = first;
  for (let tries = 1; isAwaited(found) && tries <= DURABLE_CHECKS; tries++) {
    if (!services.hasManualClock) await sleep(services.clock, pauseAfter(tries));
    found = await inspectSource(services, found.link, SHORT_WAIT);
  }
  return found;
}

function sharedWorkQueues(inspections: readonly SourceInspection[]): string[] {
  const queues = inspections.filter(({ origin }) => origin?.config.retention === 'workqueue').map(({ link }) => link);
  const collide = (one: Link, other: Link): boolean =>
    one.originLabel === other.originLabel &&
    one.filters.some((own) => other.filters.some((each) => overlaps(own, each)));
  return queues
    .filter((link, index) => queues.slice(0, index).some((other) => collide(link, other)))
    .map(({ originLabel }) => `Two of its sources overlap on the work queue ${originLabel}. Use filters that do not.`);
}

/** The version that was checked is that of one server, and an older one in its cluster drops the field in silence. */
function refuseDropped(label: string, links: readonly Link[], { config }: StreamState): void {
  const named = new Set(links.filter(({ wanted }) => wanted).map(({ source }) => source.name));
  const dropped = [...named].filter((name) => {
    const stored = sourcesOf(config).filter((each) => each.name === name);
    return stored.length > 0 && !stored.some(({ consumer }) => consumer);
  });
  refuseIfAny(
    dropped.map(
      (name) =>
        `${label}: the server did not keep the \`consumer\` of the source ${name}. Upgrade every server of the cluster to 2.14 or later.`,
    ),
  );
}

function warnOfLeftovers({ notifier }: Services, former: StreamState, { config }: StreamState): void {
  for (const { name, consumer } of sourcesOf(former.config)) {
    if (!consumer || sourcesOf(config).some((each) => each.name === name && each.consumer?.name === consumer.name))
      continue;
    const fix = `It holds messages back until you run \`nats consumer rm ${name} ${consumer.name}\` where ${name} is.`;
    notifier.log('warn', `Stream ${config.name} no longer uses the consumer ${consumer.name}. ${fix}`);
  }
}

function originsFirst(streams: readonly NewStream[]): NewStream[] {
  const [seen, ordered] = [new Set<NewStream>(), new Array<NewStream>()];
  const visit = (stream: NewStream | undefined): void => {
    if (!stream || seen.has(stream)) return;
    seen.add(stream);
    for (const source of sourcesOf(stream)) if (!apiOf(source)) visit(streams.find(({ name }) => name === source.name));
    ordered.push(stream);
  };
  streams.forEach(visit);
  return ordered;
}
