import type { NewStream } from '../../broker/broker.js';
import { overlaps } from '../../util/subject.js';
import type { Context } from '../context.js';
import { JetStreamConfigurationError, refuseIfAny } from '../errors.js';
import { onStream } from '../needs/grants.js';
import { joinNeeds, type Needs, type StreamOutline } from '../needs/needs.js';
import { followedFields, ownStreamNeeds } from '../needs/own-stream-needs.js';
import type { AttemptStore } from '../retries/attempt-store.js';
import type { ControlStore } from '../storage/control-store.js';
import { backlogStream } from '../topology/names.js';
import { findStream } from '../topology/streams.js';
import type { PlacedRoute } from './consumer-kind.js';
import type { ConsumerDirectory } from './directory.js';
import type { Feature } from './feature.js';
import type { Route } from './route.js';
import { sharedConsumerNeeds } from './shared-kind.js';

/** The size of a declared stream that has none, on an account that requires one. It leaves room on a server of 1 GB. */
const DEFAULT_DECLARED_BYTES = 768 * 1024 * 1024;

/** Collects what the service needs on the server from the core, the kinds of handler and the features. */
export class ServiceNeeds {
  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly directory: ConsumerDirectory,
    private readonly stores: { readonly attempts: AttemptStore; readonly control: ControlStore },
  ) {}

  async describe(placed: readonly PlacedRoute[]): Promise<Needs> {
    const { context } = this;
    const handlers = this.withOwnStreamsOutlined(placed);
    const parts: Partial<Needs>[] = [
      ...context.settings.streams.map(declaredStreamNeeds),
      ...this.coreNeeds(handlers),
      ...handlers.map((handler) => handler.kind.needs?.(handler) ?? sharedConsumerNeeds(context, handler)),
    ];
    for (const feature of this.features) parts.push(...((await feature.needs?.(handlers, joinNeeds(parts))) ?? []));
    return joinNeeds(parts);
  }

  /**
   * Finds each route's stream with no server.
   *
   * @throws JetStreamConfigurationError if only a server could say which stream a handler reads.
   */
  placeOffline(routes: readonly Route[], serverVersion: string): PlacedRoute[] {
    const placed = routes.map((route) => {
      const config = this.declaredFor(route) ?? (route.options.stream ? { name: route.options.stream } : undefined);
      return config && this.place(route, { config, serverVersion, bytes: 0 });
    });
    refuseIfAny(
      routes
        .filter((_, index) => !placed[index])
        .map(
          ({ label, pattern }) =>
            `${label}: only a server could say which stream holds ${pattern.filter}. Declare that stream in \`streams\`, or name it with the handler's \`stream\`.`,
        ),
    );
    return placed as PlacedRoute[];
  }

  /** Finds the route's stream as it will be once the declared streams are applied. Returns why not, if there is none. */
  async placeOnServer(route: Route): Promise<PlacedRoute | string> {
    const { broker } = this.context;
    const declared = this.declaredFor(route);
    try {
      const name =
        (route.ownStream ?? declared)?.name ??
        (await findStream(broker, route.label, route.pattern.filter, route.options.stream));
      const present = await broker.stream(name);
      const config = { ...present?.config, ...declared, name };
      const serverVersion = present?.serverVersion ?? (await broker.versionOf()) ?? broker.serverVersion;
      const stream = { bytes: 0, ...present, serverVersion, config };
      return {
        ...this.place(route, stream),
        bound: route.options.bind ? await broker.consumer(name, route.consumer) : undefined,
      };
    } catch (error) {
      if (error instanceof JetStreamConfigurationError) return error.message;
      throw error;
    }
  }

  /**
   * The service's own streams follow the replicas, placement and storage of the streams that its handlers read. One
   * that a handler reads itself takes those from the other handlers' streams, or else from the declared ones.
   */
  private withOwnStreamsOutlined(handlers: readonly PlacedRoute[]): PlacedRoute[] {
    const read = handlers.filter(({ route }) => !route.ownStream).map(({ stream }) => stream.config);
    const followed = read.length > 0 ? read : this.context.settings.streams;
    const isInMemory = followed.length > 0 && followed.every(({ storage }) => storage === 'memory');
    const fields = { ...followedFields(followed), ...(isInMemory && { storage: 'memory' as const }) };
    return handlers.map((handler) => {
      const { ownStream } = handler.route;
      return ownStream ? { ...handler, stream: { ...handler.stream, config: { ...ownStream, ...fields } } } : handler;
    });
  }

  private place(route: Route, stream: StreamOutline): PlacedRoute {
    return { route, kind: this.directory.kindOf(route), stream };
  }

  /** Returns the declared stream that the route reads, if there is exactly one. */
  declaredFor({ options, pattern }: Route): NewStream | undefined {
    const found = this.context.settings.streams.filter(({ name, subjects = [] }) =>
      options.stream ? name === options.stream : subjects.some((subject) => overlaps(subject, pattern.filter)),
    );
    return found.length === 1 ? found[0] : undefined;
  }

  private coreNeeds(handlers: readonly PlacedRoute[]): Partial<Needs>[] {
    const { attempts, control } = this.stores;
    const served = handlers.map(({ stream }) => stream.config);
    // A handler with a consumer for each instance counts its attempts in memory.
    const uses = handlers.some(({ kind }) => !kind.isPerInstance) ? [attempts.use, control.use] : [control.use];
    const grants = served.flatMap((config) =>
      onStream(config, {
        worker: ['inspect', 'read', 'listConsumers'],
        operator: ['inspect', 'read', 'listConsumers'],
      }),
    );
    // The list of dead letters looks for those of parked keys, even in a service with no ordered handler.
    const backlog = { name: backlogStream(this.context.settings.service) };
    if (served.length > 0) grants.push(...onStream(backlog, { operator: ['read'] }));
    const lookUps = ['$JS.API.STREAM.NAMES', '$JS.API.INFO'];
    return [
      ...(served.length > 0 ? uses : []).map((use) =>
        ownStreamNeeds(this.context.settings.internalStreams, use, served),
      ),
      { grants: [...grants, { role: 'worker', publish: lookUps }, { role: 'operator', publish: lookUps }] },
    ];
  }
}

function declaredStreamNeeds(config: NewStream): Partial<Needs> {
  const need = {
    config,
    purpose: 'declared in `streams`',
    sizeOption: '`max_bytes`',
    leeway: {},
    preferredBytes: DEFAULT_DECLARED_BYTES,
    isDeclared: true,
    wantedOn: (): NewStream => config,
  };
  const grants = onStream(config, { worker: ['write', 'inspect', 'listConsumers'], 'provisioning worker': ['manage'] });
  return { streams: [need], grants };
}
