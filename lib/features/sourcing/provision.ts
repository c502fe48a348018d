import { failedWith, isStorageFull, type NewStream, type StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError, refuseIfAny } from '../../core/errors.js';
import type { Needs, StreamOutline } from '../../core/needs/needs.js';
import type { Route } from '../../core/runtime/route.js';
import { raiseReplicasOrWarn } from '../../core/storage/replicas.js';
import { applyDeclaredStream } from '../../core/topology/declared-streams.js';
import { apiOf, sourceFilters, sourcesOf, takesPartInCopying } from '../../core/topology/sources.js';
import { notThereYet, setUp } from '../../core/topology/step.js';
import { pauseAfter } from '../../util/clock.js';
import { overlaps } from '../../util/subject.js';
import { mapBounded } from '../../util/map-bounded.js';
import { type Link, linksOf } from './link.js';
import { mistakesOf } from './problems.js';
import { SHORT_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import { reconcileSource } from './reconcile.js';
import { watchSources } from './watch.js';
import type { SourcingContext } from './context.js';

/** How often to look for the server's own consumer. That takes about 2.5 seconds, and the server needs about 0.2. */
const DURABLE_CHECKS = 6;

/** Creates or updates the declared streams that copy others, with their consumers, each after its declared origins. */
export async function provisionCopies(context: SourcingContext, needs: Needs): Promise<void> {
  const { broker, clock, settings, sources } = context;
  const inspections: SourceInspection[] = [];
  for (const stream of originsFirst(settings.streams.filter((each) => takesPartInCopying(each, settings.streams)))) {
    const apply = (): Promise<void> => applyDeclaredStream(context, stream, needs);
    if (sourcesOf(stream).length === 0) {
      await apply();
      continue;
    }
    const label = `Stream ${stream.name}`;
    await setUp(clock, label, async () => {
      // The links depend on `broker.domain`, which behind an API prefix is known only once a stream has been read.
      await broker.stream(stream.name);
      const links = linksOf(broker, settings.service, stream);
      inspections.push(...(await provisionLinks(context, label, links, apply)));
      await sources.addCopy(stream.name);
    });
  }
  watchSources(context, inspections);
}

/** Sets up the sources of one stream. It calls `apply` at the right moment to create or update that stream. */
export async function provisionLinks(
  context: SourcingContext,
  label: string,
  links: readonly Link[],
  apply: () => Promise<void>,
): Promise<SourceInspection[]> {
  const { broker, sources } = context;
  const before = await mapBounded(links, (link) => inspectSource(context, link, SHORT_WAIT));
  // Only an origin in another JetStream system may be unreachable at start-up.
  const failure = before.find(
    ({ link, failure }) => failure && (!link.source.external || failure.failure === 'denied'),
  )?.failure;
  if (failure) throw failure;
  refuseIfAny([...before.flatMap(mistakesOf), ...sharedWorkQueues(before)].map((mistake) => `${label}: ${mistake}`));
  const former = before[0]!.copy;
  const { name, num_replicas: replicas = 1 } = sources.stream.wanted;
  if (!(await sources.stream.create())) await raiseReplicasOrWarn(context, name, replicas);

  // An existing mirror is applied first, because it cannot change, and a refusal should leave no consumer behind.
  if (former?.config.mirror) await apply();
  // Otherwise the consumers come first, because a server that does not find one waits ten seconds to look again.
  const reconciled = await mapBounded(before, (found) => reconcileAtStart(context, label, found));
  if (!former?.config.mirror) await apply();

  const copy = await broker.stream(links[0]!.stream);
  if (!copy) throw notThereYet(links[0]!.stream);
  refuseDropped(label, links, copy);
  if (former) warnOfLeftovers(context, former, copy);
  return mapBounded(reconciled, async (found) =>
    reconcileAtStart(context, label, await withDurable(context, { ...found, copy })),
  );
}

/**
 * Throws if a handler reads a work queue's subjects that a declared stream also copies. The server allows that overlap
 * with its own sourcing consumer, and each would then take messages from the other.
 */
export function refuseCopiedWorkQueue(
  { settings }: SourcingContext,
  { label, pattern }: Route,
  { config }: StreamOutline,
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

/**
 * Reconciles a source. If an external origin stops answering half-way, the background watch finishes the work, as it
 * does for one that never answered.
 */
async function reconcileAtStart(
  context: SourcingContext,
  label: string,
  found: SourceInspection,
): Promise<SourceInspection> {
  try {
    return await reconcileSource(context, found, true);
  } catch (error) {
    if (error instanceof JetStreamConfigurationError)
      throw new JetStreamConfigurationError(`${label}: ${error.message}`);
    // A full server refuses only the source's record, which the background watch writes once there is room.
    if (isStorageFull(error)) return found;
    if (!found.link.source.external || !failedWith(error, 'unavailable', 'no-responders')) throw error;
    return { ...found, origin: undefined, consumer: undefined, failure: error };
  }
}

/** Waits for the server to create its own durable consumer. Without it, an interest stream drops new messages. */
async function withDurable(context: SourcingContext, first: SourceInspection): Promise<SourceInspection> {
  const isAwaited = ({ link, origin, consumer }: SourceInspection): boolean =>
    !link.wanted && !consumer && origin !== undefined && origin.config.retention !== 'limits';
  let found = first;
  for (let tries = 1; isAwaited(found) && tries <= DURABLE_CHECKS; tries++) {
    await context.timings.pause(pauseAfter(tries));
    found = await inspectSource(context, found.link, SHORT_WAIT);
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

/**
 * Throws if the server dropped a source's `consumer`. The version check covers only one server, and an older server in
 * the same cluster drops the field silently.
 */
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

function warnOfLeftovers({ notifier }: SourcingContext, former: StreamState, { config }: StreamState): void {
  for (const { name, consumer } of sourcesOf(former.config)) {
    if (!consumer || sourcesOf(config).some((each) => each.name === name && each.consumer?.name === consumer.name))
      continue;
    const fix = `It holds messages back until you run \`nats consumer rm ${name} ${consumer.name}\` where ${name} is.`;
    notifier.log('warn', `Stream ${config.name} no longer uses the consumer ${consumer.name}. ${fix}`);
  }
}

function originsFirst(streams: readonly NewStream[]): NewStream[] {
  const seen = new Set<NewStream>();
  const ordered: NewStream[] = [];
  const visit = (stream: NewStream | undefined): void => {
    if (!stream || seen.has(stream)) return;
    seen.add(stream);
    for (const source of sourcesOf(stream)) if (!apiOf(source)) visit(streams.find(({ name }) => name === source.name));
    ordered.push(stream);
  };
  streams.forEach(visit);
  return ordered;
}
