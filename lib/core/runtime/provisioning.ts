import type { StreamState } from '../../broker/broker.js';
import type { Context } from '../context.js';
import { refuseIfAny } from '../errors.js';
import type { ControlStore } from '../storage/control-store.js';
import { applyResources, type Resource } from '../storage/resources.js';
import { applyDeclaredStream } from '../topology/declared-streams.js';
import { ReplayGuard } from '../topology/replay-guard.js';
import { versionProblems } from '../topology/server-version.js';
import { takesPartInCopying } from '../topology/sources.js';
import { notThereYet, setUp, setUpEach } from '../topology/step.js';
import { findStream } from '../topology/streams.js';
import type { ConsumerKind, KindHistory, ReadyHandler } from './consumer-kind.js';
import type { ConsumerDirectory } from './directory.js';
import type { Feature } from './feature.js';
import type { Route } from './route.js';
import { replayNotice, setUpWarnings } from './start-up-notices.js';

/** A route whose stream has been found. */
interface Planned {
  readonly route: Route;
  readonly kind: ConsumerKind;
  readonly stream: StreamState;
  readonly hadConsumer: boolean;
}

/** Sets up everything that the service needs on the server, and starts nothing. Many instances can do so at once. */
export class Provisioner {
  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly directory: ConsumerDirectory,
    private readonly control: ControlStore,
    private readonly coreResources: readonly Resource[],
  ) {}

  /** Sets up the declared streams. `routes` are the handlers that are known so far. */
  async provisionStreams(_routes: readonly Route[]): Promise<void> {
    const { broker, settings } = this.context;
    refuseIfAny(versionProblems(broker.serverVersion, settings.streams));
    // A feature sets up copies and their origins together, because an interest stream drops messages until it is read.
    for (const stream of settings.streams.filter((each) => !takesPartInCopying(each, settings.streams))) {
      await applyDeclaredStream(this.context, stream);
    }
    for (const feature of this.features) await feature.connected?.();
  }

  async provisionRoutes(routes: readonly Route[]): Promise<ReadyHandler[]> {
    const { context, features } = this;
    const { broker, clock, settings } = context;
    for (const feature of features) await feature.prepare?.(routes);
    if (routes.length === 0) return [];
    const wrapped = routes.map((route) => ({ route }));
    const planned = await setUpEach(clock, wrapped, ({ route }) => this.plan(route));

    const resources = [...this.coreResources, ...features.flatMap((feature) => feature.resources?.(routes) ?? [])];
    await provisionOwnStreams(context, resources, planned);
    for (const feature of features) await feature.resourcesReady?.(planned);

    const histories = await setUp(clock, ownStreamsLabel(context), () => this.readHistories());
    const readers = [...histories.values()].flatMap((history) => history.readers);
    const declared = planned.map(({ route, stream }) => ({ consumer: route.consumer, stream: stream.config.name }));
    const guard = new ReplayGuard(broker, settings.service, declared, readers);
    const handlers = await setUpEach(clock, planned, (each) => this.provisionHandler(each, histories, guard));

    for (const feature of features) await feature.consumersReady?.(handlers);
    await setUp(clock, ownStreamsLabel(context), () =>
      Promise.all(handlers.map(({ record }) => this.control.addConsumer(record))),
    );
    await setUpEach(clock, planned, ({ route, stream, hadConsumer }) => {
      const isNew = !hadConsumer && !readers.some(({ consumer }) => consumer === route.consumer);
      return this.logHandlerStart(route, stream, isNew);
    });
    return handlers;
  }

  private async plan(route: Route): Promise<Planned> {
    const { broker } = this.context;
    const name = await findStream(broker, route.label, route.pattern.filter, route.options.stream);
    const stream = await broker.stream(name);
    if (!stream) throw notThereYet(name);
    for (const feature of this.features) feature.checkRoute?.(route, stream);
    const kind = this.directory.kindOf(route);
    const hadConsumer = kind.isPerInstance || (await broker.consumer(name, route.consumer)) !== undefined;
    return { route, kind, stream, hadConsumer };
  }

  private async readHistories(): Promise<Map<ConsumerKind, KindHistory>> {
    const histories = new Map<ConsumerKind, KindHistory>();
    for (const { kind } of this.features) if (kind?.readHistory) histories.set(kind, await kind.readHistory());
    return histories;
  }

  private async provisionHandler(
    { route, kind, stream }: Planned,
    histories: ReadonlyMap<ConsumerKind, KindHistory>,
    guard: ReplayGuard,
  ): Promise<ReadyHandler> {
    const { label, consumer, options, pattern } = route;
    const { name } = stream.config;
    for (const [formerKind, history] of histories) if (formerKind !== kind) await history.refuseSwitch(route, kind);
    const provisioned = await kind.provision(route, stream, async () => {
      if (!options.durable) await guard.check(label, name, pattern.filter);
    });
    const record = { consumer, stream: name, kind: kind.name, ...provisioned.record };
    return { ...provisioned, route, kind, stream, record };
  }

  private async logHandlerStart(route: Route, stream: StreamState, isNew: boolean): Promise<void> {
    const { broker, notifier } = this.context;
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
}

/**
 * Applies the resources that all handlers share, with the highest replica count of the streams that the handlers read.
 */
export function provisionOwnStreams(
  context: Context,
  resources: readonly Resource[],
  handlers: readonly { readonly stream: StreamState }[],
): Promise<void> {
  const replicas = Math.max(...handlers.map(({ stream }) => stream.config.num_replicas));
  return setUp(context.clock, ownStreamsLabel(context), () =>
    applyResources(context, `The service ${context.settings.service}`, resources, replicas),
  );
}

function ownStreamsLabel({ settings }: Context): string {
  return `The streams of the service ${settings.service}`;
}
