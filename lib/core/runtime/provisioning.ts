import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { messageOf } from '../../util/error-text.js';
import type { Context } from '../context.js';
import { findDifferences } from '../needs/differences.js';
import type { Needs, StreamOutline } from '../needs/needs.js';
import type { OwnStreams } from '../needs/own-streams.js';
import type { ControlStore } from '../storage/control-store.js';
import { fitDescription } from '../storage/handler-description.js';
import { applyConsumer } from '../topology/consumers.js';
import { applyDeclaredStream, refuseOldServer } from '../topology/declared-streams.js';
import { type IndirectReader, ReplayGuard } from '../topology/replay-guard.js';
import { takesPartInCopying } from '../topology/sources.js';
import { notThereYet, setUp, setUpEach } from '../topology/step.js';
import { findStream } from '../topology/streams.js';
import type { ConsumerKind, KindHistory, PlacedRoute, ReadyHandler } from './consumer-kind.js';
import type { ConsumerDirectory } from './directory.js';
import type { Feature } from './feature.js';
import { type Preflight, withNothingOnDemand } from './preflight.js';
import type { Route } from './route.js';
import { logHandlerStart } from './start-up-notices.js';

/** A version for which no check refuses anything that a newer server could do. */
const NEWEST_SERVER = '99';

/** A route whose stream exists. */
interface Planned extends PlacedRoute {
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
    readonly preflight: Preflight,
    private readonly ownStreams: OwnStreams,
  ) {}

  /**
   * Sets up the declared streams. `routes` are the handlers that are known so far. If a stream has to be created, their
   * needs are checked with it, so that a refusal comes first and names everything.
   */
  async provisionStreams(routes: readonly Route[], runsHere = true): Promise<void> {
    const { clock, settings } = this.context;
    await refuseOldServer(this.context);
    const needs = await setUp(clock, this.label, () => this.checkStreams(routes, runsHere));
    this.ownStreams.configure(needs.streams);
    // A feature sets up copies and their origins together, because an interest stream drops messages until it is read.
    for (const stream of settings.streams.filter((each) => !takesPartInCopying(each, settings.streams))) {
      await applyDeclaredStream(this.context, stream, needs);
    }
    for (const feature of this.features) await feature.connected?.(needs);
  }

  /** Throws if a handler cannot read its declared stream on any server. It needs no connection. */
  checkDeclared(routes: readonly Route[]): void {
    for (const route of routes) {
      const config = this.preflight.needs.declaredFor(route);
      if (config) this.checkRoute(route, { config, bytes: 0, serverVersion: NEWEST_SERVER });
    }
  }

  /** Returns the routes whose streams exist, and a problem for each of the others. */
  async findPlaceable(routes: readonly Route[]): Promise<{ routes: Route[]; problems: string[] }> {
    const { clock } = this.context;
    const wrapped = routes.map((route) => ({ route }));
    const placed = await setUpEach(clock, wrapped, ({ route }) => this.preflight.needs.placeOnServer(route));
    return {
      routes: routes.filter((_, index) => typeof placed[index] !== 'string'),
      problems: placed.filter((each) => typeof each === 'string'),
    };
  }

  /**
   * Sets up what handlers of this process need, and records them for operators' tools. `earlier` are those that a start in
   * the background has already set up.
   */
  async provisionRoutes(routes: readonly Route[], earlier: readonly ReadyHandler[] = []): Promise<ReadyHandler[]> {
    const { broker, clock } = this.context;
    if (routes.length === 0) return [];
    if (!broker.mayProvision) await setUp(clock, this.label, () => this.preflight.verify(routes));
    const { planned, needs } = await this.provisionOwnStreams(routes, earlier, true);
    const { handlers, readers } = await this.provisionConsumers(planned, earlier, needs, true);
    await setUp(clock, this.label, () => this.record(handlers, earlier.length + handlers.length));
    await setUpEach(clock, planned, ({ route, stream, hadConsumer }) => {
      const isNew = !hadConsumer && !readers.some(({ consumer }) => consumer === route.consumer);
      return logHandlerStart(this.context, route, stream, isNew);
    });
    return handlers;
  }

  /** Sets up what handlers need that run elsewhere, and that may create nothing: also what is otherwise made on first use. */
  async provisionAhead(routes: readonly Route[]): Promise<void> {
    const { broker, clock } = this.context;
    await this.provisionStreams(routes, false);
    if (routes.length === 0) return;
    const { planned, needs } = await this.provisionOwnStreams(routes, [], false);
    await this.provisionConsumers(
      planned.filter(({ kind }) => !kind.isPerInstance),
      [],
      needs,
      false,
    );
    for (const { plan } of (await this.preflight.needs.describe(planned)).consumers.filter((each) => each.isOnDemand)) {
      await setUp(clock, plan!.label, () => applyConsumer(broker, plan!));
    }
  }

  private get label(): string {
    return `The streams of the service ${this.context.settings.service}`;
  }

  private async record(handlers: readonly ReadyHandler[], handlerCount: number): Promise<void> {
    const bucketBytes = (await this.control.sizeLimit()) / handlerCount;
    await Promise.all(
      handlers.map(({ record }) => {
        const handler = record.handler && fitDescription(record.handler, this.context.broker.maxPayload, bucketBytes);
        return this.control.addConsumer({ ...record, handler });
      }),
    );
  }

  /** A description reads the application's objects, whose getters can throw. That must not stop a start. */
  private describeOptions(route: Route, state: ConsumerState): Record<string, string> {
    try {
      return route.describeOptions?.(state) ?? {};
    } catch (error) {
      this.context.notifier.log(
        'warn',
        `${route.label}: its options cannot be shown to operators: ${messageOf(error)}`,
      );
      return {};
    }
  }

  private async checkStreams(routes: readonly Route[], runsHere: boolean): Promise<Needs> {
    const { preflight } = this;
    const { broker } = this.context;
    const withoutHandlers = await preflight.needs.describe([]);
    const differences = await findDifferences(broker, withoutHandlers);
    if (!broker.mayProvision && differences.length > 0) await preflight.verify(routes);
    if (!differences.some(({ state }) => state === 'missing')) return withoutHandlers;
    return preflight.fit((await preflight.describe(routes)).needs, runsHere);
  }

  private async provisionOwnStreams(
    routes: readonly Route[],
    earlier: readonly ReadyHandler[],
    runsHere: boolean,
  ): Promise<{ planned: Planned[]; needs: Needs }> {
    const { preflight, ownStreams } = this;
    const { broker, clock, settings } = this.context;
    const wrapped = routes.map((route) => ({ route }));
    // A stream of the service's own may not exist yet, so its handlers are planned once the needs are applied.
    const placed = await setUpEach(clock, wrapped, async ({ route }): Promise<Planned | PlacedRoute> =>
      route.ownStream ? preflight.needs.placeOffline([route], broker.serverVersion)[0]! : this.plan(route),
    );
    const all = [
      ...earlier.map((each) => ({ ...each, bound: each.route.options.bind ? each.state : undefined })),
      ...placed,
    ];
    const needs = await setUp(clock, this.label, async () => {
      const described = await preflight.needs.describe(all);
      // The subscriptions of earlier handlers are open, and would be counted twice.
      const countsSubscriptions = runsHere && earlier.length === 0;
      const fitted = await preflight.fit(runsHere ? described : withNothingOnDemand(described), countsSubscriptions);
      ownStreams.configure(fitted.streams);
      await ownStreams.apply(`The service ${settings.service}`);
      return fitted;
    });
    const planned = await setUpEach(clock, placed, async (each) =>
      'hadConsumer' in each ? each : this.plan(each.route),
    );
    for (const feature of this.features) await feature.resourcesReady?.([...earlier, ...planned]);
    return { planned, needs };
  }

  private async provisionConsumers(
    planned: readonly Planned[],
    earlier: readonly ReadyHandler[],
    needs: Needs,
    runsHere: boolean,
  ): Promise<{ handlers: ReadyHandler[]; readers: IndirectReader[] }> {
    const { broker, clock, settings } = this.context;
    const histories = await setUp(clock, this.label, () => this.readHistories());
    const readers = [...histories.values()].flatMap((history) => history.readers);
    const declared = [...earlier, ...planned].map(({ route, stream }) => ({
      consumer: route.consumer,
      stream: stream.config.name,
    }));
    const guard = new ReplayGuard(broker, settings.service, declared, readers);
    const handlers = await setUpEach(clock, planned, (each) =>
      this.provisionHandler(each, histories, guard, needs, runsHere),
    );
    for (const feature of this.features) await feature.consumersReady?.(handlers);
    return { handlers, readers };
  }

  /** Returns the route's kind, unless that or a feature refuses the stream. */
  private checkRoute(route: Route, stream: StreamOutline): ConsumerKind {
    for (const feature of this.features) feature.checkRoute?.(route, stream);
    const kind = this.directory.kindOf(route);
    kind.check?.(route, stream);
    return kind;
  }

  private async plan(route: Route): Promise<Planned> {
    const { broker } = this.context;
    const name =
      route.ownStream?.name ?? (await findStream(broker, route.label, route.pattern.filter, route.options.stream));
    const stream = await broker.stream(name);
    if (!stream) throw notThereYet(name);
    const kind = this.checkRoute(route, stream);
    const consumer = kind.isPerInstance ? undefined : await broker.consumer(name, route.consumer);
    const hadConsumer = kind.isPerInstance || consumer !== undefined;
    return { route, kind, stream, hadConsumer, bound: route.options.bind ? consumer : undefined };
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
    needs: Needs,
    runsHere: boolean,
  ): Promise<ReadyHandler> {
    const { label, consumer, options, pattern } = route;
    const { name } = stream.config;
    for (const [formerKind, history] of histories) if (formerKind !== kind) await history.refuseSwitch(route, kind);
    const refuseReplay = async (): Promise<void> => {
      if (!options.durable) await guard.check(label, name, pattern.filter);
    };
    const provisioned = await kind.provision(route, stream, refuseReplay, needs, runsHere);
    const handler = { name: label, subject: pattern.template, options: this.describeOptions(route, provisioned.state) };
    const record = { consumer, stream: name, kind: kind.name, handler, ...provisioned.record };
    return { ...provisioned, route, kind, stream, record };
  }
}
