import { currentContext } from '../../util/async-context.js';
import { ByteBudget } from '../budget/byte-budget.js';
import type { Context } from '../context.js';
import type { Delivery, Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import { joinSteps, type Steps } from '../delivery/stages.js';
import { UserInterceptor } from '../delivery/user-interceptor.js';
import { logRetry, logTimeout } from '../logging/failures.js';
import type { ProgressTracker } from '../progress/tracker.js';
import { AttemptHistory } from '../retries/attempt-history.js';
import type { AttemptStore } from '../retries/attempt-store.js';
import { BackoffInterceptor } from '../retries/backoff.js';
import { CrashIsolation } from '../retries/crash-isolation.js';
import { RetryRequests } from '../retries/retry-requests.js';
import { RetryTimers } from '../retries/retry-timers.js';
import type { ControlStore } from '../storage/control-store.js';
import type { Feature, PipelinePart } from './feature.js';
import type { Interruptions } from './interruptions.js';
import { DEFAULT_CONCURRENCY, type Route } from './route.js';
import { subjectCheck } from './subject-check.js';
import { type Provisioned, Supervisor } from './supervisor.js';
import { type ConsumerLimits, countsDeliveries, joinRooms, type Source, type Work } from './work.js';
import { Worker } from './worker.js';

const DEFAULT_PREFETCH = 2000;

type JoinedPipeline = PipelinePart & Required<Pick<PipelinePart, 'steps' | 'close'>>;

/** Builds workers. It is the one place where a handler's steps are collected from the core and the features. */
export class Workers {
  readonly budget: ByteBudget;
  readonly retryRequests: RetryRequests;
  private readonly crashIsolation = new CrashIsolation();
  /** Found at the first outcome, when the list of features is final, so that each message asks only these. */
  private outcomeListeners: Feature[] | undefined;

  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly attempts: AttemptStore,
    private readonly control: ControlStore,
    private readonly progress: ProgressTracker,
  ) {
    const { broker, clock, notifier, settings } = context;
    this.retryRequests = new RetryRequests(context, control.serverClock);
    this.budget = new ByteBudget({
      limit: settings.maxBufferedBytes,
      clock,
      maxMessage: () => broker.maxPayload,
      report: (consumer, error) => notifier.report(error, { source: 'consumer', consumer }),
    });
  }

  supervise(provisioned: Provisioned, interruptions?: Interruptions): Supervisor {
    return new Supervisor(this.context, this.control, provisioned, interruptions);
  }

  start(source: Source, work: Work): Worker {
    return new Worker(this.context, this.progress, this.budget, source, work);
  }

  /** Returns the work of a handler that pulls from one consumer. `limits` differ if it gets its messages from elsewhere. */
  workOf(route: Route, supervisor: Supervisor, limits: ConsumerLimits = supervisor): Work {
    const { codec, concurrency = DEFAULT_CONCURRENCY, prefetch = DEFAULT_PREFETCH } = route.options;
    const pipeline = this.pipelineOf(route, limits);
    return {
      pattern: route.pattern,
      codec,
      concurrency,
      prefetch,
      handle: route.handle,
      settled: (held, outcome) => this.reportOutcome(route, held, outcome),
      ...pipeline,
      steps: joinSteps(pipeline.steps, { subjectCheck: subjectCheck(this.context, route, supervisor) }),
    };
  }

  /** Returns the steps for a kind that pulls and schedules in its own way, and so cannot apply a feature's overrides. */
  stepsOf(route: Route, limits: ConsumerLimits): Pick<JoinedPipeline, 'steps' | 'close' | 'room' | 'handBackWaiting'> {
    const { steps, close, room, handBackWaiting, ...overrides } = this.pipelineOf(route, limits);
    const [ignored] = Object.keys(overrides);
    if (ignored)
      throw new Error(`${route.label}: a feature sets \`${ignored}\`, which this kind of handler cannot apply.`);
    return { steps, close, room, handBackWaiting };
  }

  /** Returns the timers for a handler whose retries wait inside the worker, and lets operators end them. */
  retryTimersOf({ consumer }: Route): RetryTimers {
    const timers = new RetryTimers(this.context.clock, this.attempts, this.control.serverClock);
    this.retryRequests.serve(consumer, timers);
    return timers;
  }

  /** With no outcome, the message was put aside to wait for others of its key. */
  reportOutcome(route: Route, delivery: Delivery, outcome: Outcome | undefined): void {
    this.outcomeListeners ??= this.features.filter((feature) => feature.settled !== undefined);
    for (const feature of this.outcomeListeners) feature.settled!(route, delivery, outcome);
    if (outcome) this.progress.postponements.note(delivery, outcome);
    if (outcome?.kind === 'retry' && outcome.error) {
      logRetry(this.context, route.label, delivery, outcome.error, outcome);
    }
  }

  /** Joins the steps that every kind of handler has with what the features add. */
  private pipelineOf(route: Route, limits: ConsumerLimits): JoinedPipeline {
    const parts = this.features.flatMap((feature) => feature.pipeline?.(route, limits) ?? []);
    for (const field of ['handle', 'outOfBytes'] as const) {
      if (parts.filter((part) => part[field]).length > 1)
        throw new Error(`${route.label}: two features set \`${field}\`.`);
    }
    const overrides = Object.assign({}, ...parts) as PipelinePart;
    const core = this.coreSteps(route, limits, overrides.handle === undefined);
    const room = joinRooms(parts.flatMap((part) => part.room ?? []));
    const handBackWaiting: Work['handBackWaiting'] = (chosen) => {
      core.attempts.handBackWaiting(chosen);
      for (const part of parts) part.handBackWaiting?.(chosen);
    };
    return {
      ...overrides,
      ...(room && { room }),
      handBackWaiting,
      steps: joinSteps(core, ...parts.map(({ steps = {} }) => steps)),
      close: () => parts.forEach((part) => part.close?.()),
    };
  }

  private coreSteps(
    route: Route,
    limits: ConsumerLimits,
    appliesTimeout: boolean,
  ): Steps & { attempts: AttemptHistory } {
    const { clock, notifier, shutdown } = this.context;
    const { retry, timeout } = route.options;
    const history = new AttemptHistory({
      store: limits.attempts ?? this.attempts,
      maxCrashes: retry?.maxCrashes ?? 3,
      mustNotHandBack: () => countsDeliveries(limits),
      onError: notifier.reporter('attempts'),
      suspects: this.crashIsolation,
      longWait: limits.attempts ? Infinity : this.context.timings.retryMargin,
      shutdown,
      clock,
    });
    // A bound consumer's own `max_deliver` and `backoff` are the defaults for options that the handler leaves out.
    const backoff = new BackoffInterceptor({
      attempts: retry?.attempts ?? (countsDeliveries(limits) ? limits.maxDeliver : undefined),
      backoff: retry?.backoff ?? limits.backoff,
      isLastDelivery: ({ deliveryCount }) => deliveryCount >= limits.maxDeliver,
      shutdownExpired: shutdown.expired,
      onError: notifier.reporter('hook'),
      onFailure: (delivery) => ((delivery as HeldMessage).context ??= currentContext()),
      onTimeout: (delivery, after) => logTimeout(this.context, route.label, [delivery as HeldMessage], after),
      timeout: appliesTimeout ? timeout : undefined,
      clock,
    });
    const decide = (delivery: Delivery, error: Error): Outcome => backoff.decide(delivery, error);
    const onError = notifier.reporter('hook');
    return {
      attempts: history,
      crashIsolation: history.crashWatch,
      interceptors: route.interceptors.map((inner) => new UserInterceptor(inner, decide, onError)),
      backoff,
    };
  }
}
