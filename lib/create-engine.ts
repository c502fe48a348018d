import type { Broker } from './broker/broker.js';
import type { Timings } from './core/config/timings.js';
import type { Context } from './core/context.js';
import { Shutdown } from './core/delivery/shutdown.js';
import { type Log, Notifier } from './core/logging/notifier.js';
import { OwnStreams } from './core/needs/own-streams.js';
import { ProgressTracker } from './core/progress/tracker.js';
import { AttemptStore } from './core/retries/attempt-store.js';
import { ConsumerDirectory } from './core/runtime/directory.js';
import { Engine } from './core/runtime/engine.js';
import type { Feature } from './core/runtime/feature.js';
import { Preflight } from './core/runtime/preflight.js';
import { Provisioner } from './core/runtime/provisioning.js';
import { ServiceNeeds } from './core/runtime/service-needs.js';
import { SharedKind } from './core/runtime/shared-kind.js';
import { Workers } from './core/runtime/workers.js';
import { ControlStore } from './core/storage/control-store.js';
import { StoragePressure } from './core/storage/pressure.js';
import { BatchFeature } from './features/batches/feature.js';
import { broadcastFeature } from './features/broadcast/feature.js';
import { CircuitBreakerFeature } from './features/circuit-breaker/feature.js';
import { contractsFeature } from './features/contracts/feature.js';
import { CronFeature } from './features/cron/feature.js';
import { DeadLetterFeature } from './features/dead-letters/feature.js';
import { GroupFeature } from './features/groups/feature.js';
import { IdempotencyFeature } from './features/idempotency/feature.js';
import { OrderingFeature } from './features/ordering/feature.js';
import type { PublishingContext } from './features/publishing/context.js';
import { PublishInterceptors } from './features/publishing/interceptors.js';
import { HeaderPropagation } from './features/publishing/propagation.js';
import { RateLimitFeature } from './features/rate-limit/feature.js';
import { ReserveFeature } from './features/reserve/feature.js';
import { SchedulingFeature } from './features/scheduling/feature.js';
import { SourcingFeature } from './features/sourcing/feature.js';
import type { Database } from './features/sql/database-status.js';
import { loadApi } from './features/telemetry/api.js';
import { TelemetryFeature } from './features/telemetry/feature.js';
import type { ModuleSettings } from './options/module-options.js';
import type { Clock } from './util/clock.js';

/** The environment that the transport runs in. The test harness replaces everything but the log. */
export interface Environment {
  readonly broker: Broker;
  readonly clock: Clock;
  readonly timings: Timings;
  readonly log: Log;
}

/**
 * One connection's engine, with the parts that the Nest module, the admin and the other entry points use. Neither the
 * core nor a feature sees it.
 */
export interface Assembly extends Core {
  readonly settings: ModuleSettings;
  readonly log: Log;
  readonly deadLetters: DeadLetterFeature;
  readonly ordering: OrderingFeature;
  readonly sourcing: SourcingFeature;
  readonly telemetry: TelemetryFeature;
  readonly publishing: PublishingContext;
  /** Set by `JetStreamSqlModule`, before anything starts. */
  database: Database | undefined;
}

interface Core {
  readonly context: Context;
  readonly engine: Engine;
  readonly needs: ServiceNeeds;
  readonly provisioner: Provisioner;
  /** The core keeps a reference to this list, so another entry point can add a feature before anything starts. */
  readonly features: Feature[];
  readonly workers: Workers;
  readonly directory: ConsumerDirectory;
  readonly attempts: AttemptStore;
  readonly control: ControlStore;
  readonly progress: ProgressTracker;
}

/** Builds one connection's transport from the core and the built-in features. It does not connect. */
export async function createEngine(settings: ModuleSettings, environment: Environment): Promise<Assembly> {
  const openTelemetry = settings.telemetry ? await loadApi() : undefined;
  const core = createCore(settings, environment);
  const { context, engine, workers, directory, attempts, control, progress } = core;

  const scheduling = new SchedulingFeature(context);
  const { schedules } = scheduling;
  const { publishTimeout } = settings;
  const publishing: PublishingContext = {
    ...context,
    connection: engine,
    schedules,
    publishTimeout,
    propagation: new HeaderPropagation(settings.propagateHeaders),
    interceptors: new PublishInterceptors(settings.publishInterceptors, context.notifier),
    runningChecks: { count: 0 },
    tracer: undefined,
  };
  const pressure = new StoragePressure(context.clock);
  const storage = new ReserveFeature(context, pressure);
  const sourcing = new SourcingFeature(context, control);
  const deadLetters = new DeadLetterFeature(context, engine, workers, attempts, settings.deadLetters);
  const ordering = new OrderingFeature(
    {
      ...sourcing.context,
      control,
      deadLetters: deadLetters.queue,
      workers,
      progress,
      pressure,
      reserve: storage.reserve,
    },
    attempts,
  );
  const gaugeSources = {
    engine,
    directory,
    features: core.features,
    database: (): Database | undefined => assembly.database,
  };
  const telemetry = new TelemetryFeature(context, openTelemetry, publishing, gaugeSources);

  core.features.push(
    sourcing,
    scheduling,
    ordering,
    new GroupFeature(ordering.context),
    broadcastFeature(context, workers),
    new CronFeature(context, { engine }),
    contractsFeature,
    publishing.propagation,
    new BatchFeature(context),
    new RateLimitFeature(context, control),
    new CircuitBreakerFeature(context, { control, progress }),
    // This feature comes after those that refuse `max_deliver`, so that a refused start leaves no advisory stream.
    deadLetters,
    new IdempotencyFeature(context, control),
    storage,
    telemetry,
  );
  const assembly: Assembly = {
    ...core,
    settings,
    log: environment.log,
    deadLetters,
    ordering,
    sourcing,
    telemetry,
    publishing,
    database: undefined,
  };
  return assembly;
}

function createCore(settings: ModuleSettings, { broker, clock, timings, log }: Environment): Core {
  const notifier = new Notifier(log, clock, settings);
  const context: Context = { settings, broker, clock, timings, notifier, shutdown: new Shutdown() };
  const features: Feature[] = [];
  const { service } = settings;
  const attempts = new AttemptStore(broker, service, (error) => notifier.report(error, { source: 'attempts' }));
  const control = new ControlStore(context);
  const progress = new ProgressTracker(context, control.serverClock);
  const workers = new Workers(context, features, attempts, control, progress);
  const directory = new ConsumerDirectory(context, features, control, new SharedKind(context, workers));
  const needs = new ServiceNeeds(context, features, directory, { attempts, control });
  const ownStreams = new OwnStreams(context);
  features.push({ healthCheck: { what: "The service's own streams", run: (found) => ownStreams.checkHealth(found) } });
  const provisioner = new Provisioner(context, features, directory, control, new Preflight(context, needs), ownStreams);
  const engine = new Engine(context, features, provisioner, progress);
  return { context, engine, needs, provisioner, features, workers, directory, attempts, control, progress };
}
