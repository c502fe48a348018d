import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError, refuseIfAny } from '../errors.js';
import { DEFAULT_IDEMPOTENCY_TTL } from '../../features/idempotency/interceptor.js';
import { provisionCopies, refuseCopiedWorkQueue } from '../../features/sourcing/provision.js';
import type { ConsumerRecord } from '../storage/control-store.js';
import { raiseReplicas } from '../storage/replicas.js';
import { applyConsumer, type ConsumerPlan, filtersOf } from '../topology/consumers.js';
import { carrierFilter } from '../topology/names.js';
import { ReplayGuard } from '../topology/replay-guard.js';
import { versionProblems } from '../topology/server-version.js';
import { notThereYet, setUp } from '../topology/step.js';
import { applyStream, findStream } from '../topology/streams.js';
import { toMillis, toNanos } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { covers, overlaps } from '../../util/subject.js';
import { advisoryWork, provisionAdvisories } from '../../features/dead-letters/advisories.js';
import { provisionBroadcast } from '../../features/broadcast/feature.js';
import { refuseIfWasOrdered, serviceLayouts } from '../../features/ordering/layout-changes.js';
import { provisionOrdered } from '../../features/ordering/provision.js';
import { startOrdered } from '../../features/ordering/start.js';
import { checkPermissions, readSubject } from './permissions.js';
import type { Route } from './route.js';
import type { Started } from './runner.js';
import type { Services } from './services.js';
import { startShared } from './shared-work.js';
import { replayNotice, setUpWarnings } from './start-up-notices.js';
import { type Provisioned, Supervisor } from './supervisor.js';
import { Worker } from './worker.js';

/** A handler whose consumer is ready. */
export interface Prepared extends ConsumerRecord {
  /** How long the idempotency bucket must keep its keys, in nanoseconds. */
  readonly keyLifetime: number;
  start(): Started;
}

const STEPS_AT_ONCE = 16;

export async function provisionStreams(services: Services): Promise<void> {
  const { broker, clock, notifier, settings } = services;
  refuseIfAny(versionProblems(broker.serverVersion, settings.streams));
  await provisionCopies(services, async (stream) => {
    const kept = await setUp(clock, `Stream ${stream.name}`, () => applyStream(broker, stream));
    if (kept.length === 0) return;
    const fix = `Subjects are never removed at start; use \`nats stream edit ${stream.name}\`.`;
    notifier.log('warn', `Stream ${stream.name} also holds ${kept.join(', ')}, which is not declared. ${fix}`);
  });
}

/** Sets up every route's consumer and the service's own streams, and starts nothing. */
export async function provisionRoutes(services: Services, routes: readonly Route[]): Promise<Prepared[]> {
  if (routes.length === 0) return [];
  const { broker, clock, settings } = services;
  const located = await eachRoute(services, routes, async (route) => {
    const name = await findStream(broker, route.label, route.pattern.filter, route.options.stream);
    const stream = await broker.stream(name);
    if (!stream) throw notThereYet(name);
    refuseCopiedWorkQueue(services, route, stream);
    refuseTakingCarriers(route, stream);
    const hadConsumer = route.options.broadcast || (await broker.consumer(name, route.consumer)) !== undefined;
    return { ...route, stream, hadConsumer };
  });

  const replicas = Math.max(...located.map(({ stream }) => stream.config.num_replicas));
  const own = `The streams of the service ${settings.service}`;
  await setUp(clock, own, () => provisionBookkeeping(services, routes[0]!.consumer, replicas));

  const layouts = await setUp(clock, own, () => serviceLayouts(services));
  const declared = located.map(({ consumer, stream }) => ({ consumer, stream: stream.config.name }));
  const guard = new ReplayGuard(broker, settings.service, declared, layouts);
  const ready = await eachRoute(services, located, async ({ stream, ...route }): Promise<Prepared> => {
    const { label, ordering, pattern, consumer, options } = route;
    const refuseReplay = async (): Promise<void> => {
      if (!options.durable) await guard.check(label, stream.config.name, pattern.filter);
    };
    if (!ordering) {
      await refuseIfWasOrdered(services, route, layouts);
      if (options.broadcast) return provisionBroadcast(services, route, stream);
      return provisionShared(services, route, stream, refuseReplay);
    }
    const ordered = { ...route, ordering };
    const partitioned = await provisionOrdered(services, ordered, stream, refuseReplay);
    const keyLifetime = keyLifetimeOf(route, partitioned.partitions[0]!.state);
    return {
      stream: stream.config.name,
      consumer,
      keyLifetime,
      kind: 'ordered',
      copy: ordering.copy,
      start: () => startOrdered(services, ordered, partitioned),
    };
  });
  const lifetime = Math.max(...ready.map(({ keyLifetime }) => keyLifetime));
  if (lifetime > 0) await setUp(clock, own, () => provisionIdempotency(services, lifetime, replicas));
  await setUp(clock, own, () => Promise.all(ready.map((each) => services.control.addConsumer(each))));
  await eachRoute(services, located, ({ stream, hadConsumer, ...route }) => {
    const isNew = !hadConsumer && !layouts.some(({ consumer }) => consumer === route.consumer);
    return introduce(services, route, stream, isNew);
  });
  return ready;
}

async function introduce(services: Services, route: Route, stream: StreamState, isNew: boolean): Promise<void> {
  const { broker, notifier } = services;
  const { label, pattern, consumer } = route;
  const state = await broker.consumer(stream.config.name, consumer);
  notifier.log(
    'log',
    `${label} handles ${pattern.template} from stream ${stream.config.name}, as the consumer ${consumer}.`,
  );
  const replay = isNew && replayNotice(route, stream, state);
  if (replay) notifier.log('log', replay);
  for (const warning of setUpWarnings(route, stream, state)) notifier.log('warn', warning);
}

function refuseTakingCarriers({ label, pattern }: Route, { config }: StreamState): void {
  const carriers = carrierFilter(config.name);
  if (config.retention !== 'workqueue' || !config.allow_msg_schedules || !overlaps(pattern.filter, carriers)) return;
  throw new JetStreamConfigurationError(
    `${label}: its subject ${pattern.template} also matches ${carriers}, so it would remove delayed messages from the work ` +
      `queue ${config.name} before they are due. Begin the subject with a token that is no wildcard.`,
  );
}

async function provisionShared(
  services: Services,
  route: Route,
  { config, created }: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Prepared> {
  const { broker, notifier, settings } = services;
  const { label, options, pattern } = route;
  const stream = config.name;
  const plan: ConsumerPlan = {
    label,
    options,
    stream,
    service: settings.service,
    name: route.consumer,
    filter: pattern.filter,
  };
  await checkPermissions(services, label, [
    `$JS.API.CONSUMER.MSG.NEXT.${stream}.${plan.name}`,
    `$JS.ACK.${stream}.${plan.name}.0.0.0.0.0`,
  ]);
  const state = await applyConsumer(broker, plan, refuseReplay);
  const delivered = filtersOf(state.config).flatMap((filter) => (filter === '>' ? (config.subjects ?? []) : filter));
  if (!delivered.every((filter) => covers(pattern.filter, filter))) {
    const fate = options.bind
      ? 'will fail'
      : "are left for a newer version; if none is coming, edit the consumer's filter";
    notifier.log(
      'warn',
      `${label}: its consumer delivers ${delivered.join(', ')}. Messages outside ${pattern.filter} ${fate}.`,
    );
  }

  const streamConfig = settings.streams.find(({ name }) => name === stream);
  const provisioned: Provisioned = { plan, state, streamConfig, streamCreated: created, isResettable: true };
  let advisories: Provisioned | undefined;
  if (state.config.max_deliver! > 0) {
    const waiting = (['batch', 'rateLimit'] as const).find((option) => options[option]);
    if (waiting) {
      throw new JetStreamConfigurationError(
        `${label}: \`${waiting}\` hands waiting messages back at shutdown, which the bound consumer's \`max_deliver\` ` +
          'would count against them. Remove one of the two.',
      );
    }
    await checkPermissions(services, label, [readSubject(stream)]);
    advisories = await provisionAdvisories(services, label, state, config.num_replicas);
  }
  const kind = options.transactional === 'staged' ? 'staged' : 'shared';
  const start = (): Started => {
    const started =
      kind === 'staged' ? services.database!.stage(route, provisioned) : startShared(services, route, provisioned);
    if (!advisories) return started;
    const advisor = new Worker(services, new Supervisor(services, advisories), advisoryWork(services));
    return { ...started, runners: [...started.runners, advisor] };
  };
  return { stream, consumer: plan.name, kind, keyLifetime: keyLifetimeOf(route, state), start };
}

function keyLifetimeOf({ idempotency, options }: Route, { config }: ConsumerState): number {
  if (!idempotency || idempotency.store || options.transactional) return 0;
  return Math.max(toNanos(toMillis(idempotency.ttl ?? DEFAULT_IDEMPOTENCY_TTL)), config.ack_wait!);
}

async function provisionBookkeeping(services: Services, consumer: string, replicas: number): Promise<void> {
  const { attempts, control, deadLetters, settings } = services;
  await attempts.stream.ensure({ num_replicas: replicas });
  await deadLetters.ensure(replicas, settings.deadLetters);
  await control.stream.ensure({ num_replicas: replicas });
  await checkPermissions(services, `The service ${settings.service}`, [
    attempts.sampleSubject,
    deadLetters.box.subject(`${consumer}.0`),
    control.sampleSubject,
    readSubject(attempts.stream.name),
    readSubject(control.stream.name),
    `$JS.API.STREAM.INFO.${services.redrives.box.stream.name}`,
    `$JS.API.STREAM.MSG.DELETE.${attempts.stream.name}`,
  ]);
  await raiseReplicas(services, services.redrives.box.stream.name, replicas);
}

/** One bucket serves all handlers, so it keeps keys for the longest TTL or lease; each record carries its own. */
async function provisionIdempotency(services: Services, lifetime: number, replicas: number): Promise<void> {
  const { stream, sampleSubject } = services.idempotency;
  await stream.ensure({ num_replicas: replicas, max_age: lifetime });
  await checkPermissions(services, `The service ${services.settings.service}`, [
    sampleSubject,
    readSubject(stream.name),
  ]);
}

/** Runs the step for every route, some at a time, and fails with the mistakes of all. */
async function eachRoute<R extends Route, T>(
  { clock }: Services,
  routes: readonly R[],
  step: (route: R) => Promise<T>,
): Promise<T[]> {
  const results: PromiseSettledResult<T>[] = [];
  for (let start = 0; start < routes.length; start += STEPS_AT_ONCE) {
    const some = routes.slice(start, start + STEPS_AT_ONCE);
    results.push(...(await Promise.allSettled(some.map((route) => setUp(clock, route.label, () => step(route))))));
  }
  refuseIfAny(results.flatMap((result) => (result.status === 'rejected' ? messageOf(result.reason) : [])));
  return results.map((result) => (result as PromiseFulfilledResult<T>).value);
}
