import { BrokerError } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import type { Needs } from '../../core/needs/needs.js';
import { ownStreamNeeds } from '../../core/needs/own-stream-needs.js';
import type { Located, PlacedRoute, ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { Engine } from '../../core/runtime/engine.js';
import type {
  BackgroundService,
  Feature,
  FeatureGauge,
  Findings,
  HealthCheck,
  PipelinePart,
  StatusPart,
} from '../../core/runtime/feature.js';
import { messageOf } from '../../util/error-text.js';
import { cronNameOf } from './names.js';
import type { CronRoute } from './options.js';
import { describeSchedule, isSameSchedule } from './schedule.js';
import { TickScheduler } from './scheduler.js';
import { clockSetBack, type CronStatus, overdueFor, overdueTick, toCronStatus } from './status.js';
import { type CronState, CronStore } from './store.js';
import { tickStep } from './tick-step.js';

/** `@JetStreamCron`. Its handlers are ordinary ones on the service's cron stream, to which this feature publishes. */
export class CronFeature implements Feature {
  readonly healthCheck: HealthCheck = {
    what: 'The cron schedules',
    run: async (found, stallAfter) => {
      await Promise.all([...this.schedulers.values()].map((each) => this.checkHealth(each, found, stallAfter)));
    },
  };
  readonly gauges: readonly FeatureGauge[] = [
    {
      name: 'cron.overdue',
      description: 'Time since the oldest cron tick that is not published yet was due',
      unit: 's',
      read: async () => (await Promise.all([...this.schedulers.keys()].map((each) => this.readOverdue(each)))).flat(),
    },
  ];
  private readonly store: CronStore;
  /** By their handler's consumer. */
  private readonly schedulers = new Map<string, TickScheduler>();

  constructor(
    private readonly context: Context,
    private readonly parts: { readonly engine: Engine },
  ) {
    this.store = new CronStore(context.broker, context.settings.service);
  }

  /** True if a `sweep`, here or in another instance, may let a tick through. */
  get isWaiting(): boolean {
    return [...this.schedulers.values()].some(({ isWaiting }) => isWaiting);
  }

  needs(handlers: readonly PlacedRoute[]): Needs[] {
    const served = handlers.filter(({ route }) => (route as CronRoute).options.cron).map(({ stream }) => stream.config);
    return served.length > 0 ? [ownStreamNeeds(this.context.settings.internalStreams, this.store.use, served)] : [];
  }

  pipeline({ consumer, options }: CronRoute): PipelinePart | undefined {
    if (!options.cron) return undefined;
    // The worker of redriven dead letters has its own step at this stage, so a redriven tick is never dropped.
    return { steps: { redrive: tickStep(this.context, () => this.schedulers.get(consumer)?.wake()) } };
  }

  start(handlers: readonly ReadyHandler[]): BackgroundService[] {
    return handlers.flatMap(({ route }: { route: CronRoute }) => {
      if (!route.options.cron) return [];
      const scheduler = new TickScheduler(this.context, this.store, route, route.options.cron, this.parts.engine);
      this.schedulers.set(route.consumer, scheduler);
      return scheduler;
    });
  }

  /** Makes each scheduler read the server now, as its next poll would. */
  sweep(): void {
    for (const scheduler of this.schedulers.values()) scheduler.wake();
  }

  async handlerStatus({ consumer, stream, states }: Located, stallAfter: number): Promise<StatusPart | undefined> {
    if (stream !== this.store.stream.name || states.length === 0) return undefined;
    // Another version of the library or of Node may have stored an expression or a zone that this one does not know.
    const read = await this.read(consumer).catch((error: unknown) => {
      if (error instanceof BrokerError) throw error;
      return `Its schedule cannot be read here: ${messageOf(error)}`;
    });
    if (typeof read === 'string') return { fields: {}, problems: [read] };
    if (!read) return undefined;
    const { status, state } = read;
    const overdue = !state.heldBy && overdueTick(status, state, stallAfter);
    const advice =
      "no instance has published it. Start one, or see the workers' logs. If the handler was removed, run " +
      `\`nats consumer rm ${stream} ${consumer}\``;
    const problems = [overdue && `${overdue}, as ${advice}.`, clockSetBack(status.name, state, stallAfter)];
    return { fields: { cron: status }, problems: problems.filter((each) => typeof each === 'string') };
  }

  private async checkHealth(scheduler: TickScheduler, found: Findings, stallAfter: number): Promise<void> {
    const { route, job } = scheduler;
    const read = await this.read(route.consumer);
    const { failure } = scheduler;
    if (!read) {
      if (failure) found.problems.push(`The schedule of ${job.name} cannot be stored: ${failure.message}.`);
      return;
    }
    const { status, state } = read;
    const overdue = overdueTick(status, state, stallAfter);
    if (overdue && failure) found.problems.push(`${overdue}, and cannot be published: ${failure.message}.`);
    const warnings = [
      overdue && state.heldBy === 'last tick' && `${overdue}, as the last one is still running or waits for a retry.`,
      !isSameSchedule(status, job) &&
        `Another version has changed the schedule of ${job.name} to ${describeSchedule(status)}, so this instance publishes no ticks.`,
      clockSetBack(job.name, state, stallAfter),
    ];
    found.warnings.push(...warnings.filter((each) => typeof each === 'string'));
  }

  private async readOverdue(consumer: string): Promise<{ consumer: string; value: number }[]> {
    const read = await this.read(consumer);
    return read ? [{ consumer, value: overdueFor(read.status, read.state) / 1000 }] : [];
  }

  private async read(consumer: string): Promise<{ status: CronStatus; state: CronState } | undefined> {
    await this.schedulers.get(consumer)?.firstPass;
    const name = cronNameOf(this.context.settings.service, consumer);
    const state = await this.store.read(name);
    const status = state && toCronStatus(name, state);
    return status && { status, state };
  }
}
