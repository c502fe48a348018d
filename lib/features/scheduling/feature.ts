import { isUnsafeRead } from '../../broker/read-size.js';
import type { Context } from '../../core/context.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { onStream } from '../../core/needs/grants.js';
import type { Needs, StreamOutline } from '../../core/needs/needs.js';
import type { ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { BackgroundService, Feature, FeatureGauge, HealthCheck, StatusPart } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import { carrierFilter } from '../../core/topology/names.js';
import { readSubject } from '../../core/topology/permissions.js';
import { messageOf } from '../../util/error-text.js';
import { overlaps } from '../../util/subject.js';
import { Schedules } from './schedules.js';
import { findStuck, longestStuck, OLDEST, stallProblems } from './stuck-timers.js';
import { TimerWatch } from './timer-watch.js';

/** The server walks all timers to count them. So from this many, the gauge reuses a count for `LARGE_COUNT_LIFETIME`. */
const LARGE_COUNT = 10_000;
const LARGE_COUNT_LIFETIME = 30_000;

/** The publish options `delay`, `at`, `timer` and `ttl`. */
export class SchedulingFeature implements Feature {
  readonly schedules: Schedules;
  readonly gauges: readonly FeatureGauge[] = [
    {
      name: 'timers.waiting',
      description: "Timers and delayed messages that wait in the service's streams",
      unit: '{message}',
      read: () => this.readGauge(),
    },
  ];
  readonly healthCheck: HealthCheck = {
    what: 'The timers',
    run: (found, stallAfter) => {
      for (const watch of this.watches.values()) found.problems.push(...watch.problems(stallAfter));
      return Promise.resolve();
    },
  };
  /** By their stream. */
  private readonly watches = new Map<string, TimerWatch>();
  private largeCount: { readonly value: number; readonly until: number } | undefined;

  constructor(private readonly context: Context) {
    this.schedules = new Schedules(context);
  }

  checkRoute({ label, pattern }: Route, { config }: StreamOutline): void {
    const carriers = carrierFilter(config.name);
    if (config.retention !== 'workqueue' || !config.allow_msg_schedules || !overlaps(pattern.filter, carriers)) return;
    throw new JetStreamConfigurationError(
      `${label}: its subject ${pattern.template} also matches ${carriers}, so it would remove delayed messages from the work ` +
        `queue ${config.name} before they are due. Begin the subject with a token that is not a wildcard.`,
    );
  }

  /** To replace or cancel a timer, a worker reads it first. An operator counts and lists them. */
  needs(): Partial<Needs>[] {
    const streams = this.context.settings.streams.filter((config) => config.allow_msg_schedules);
    return streams.map((config) => ({ grants: onStream(config, { worker: ['read'], operator: ['inspect', 'read'] }) }));
  }

  consumersReady(handlers: readonly ReadyHandler[]): void {
    for (const { stream } of handlers) this.schedules.streams.addStreamOfHandler(stream.config);
  }

  start(): BackgroundService[] {
    const unwatched = this.schedules.streams.own.filter((stream) => !this.watches.has(stream));
    return unwatched.map((stream) => {
      const watch = new TimerWatch(this.context, stream);
      this.watches.set(stream, watch);
      watch.start();
      return { drain: () => watch.stop() };
    });
  }

  async serviceStatus(stallAfter: number): Promise<StatusPart | undefined> {
    const { streams } = this.schedules;
    try {
      const timers = await streams.count(await streams.find());
      if (!timers) return undefined;
      const inUse = timers.streams.filter(({ waiting }) => waiting > 0);
      const problems = await Promise.all(inUse.map(({ stream }) => this.problemsOf(stream, stallAfter)));
      return { fields: { timers }, problems: problems.flat() };
    } catch (error) {
      // A stream that the service only publishes to can be offline while the rest of the status is needed most.
      return { fields: {}, problems: [`The waiting timers could not be counted: ${messageOf(error)}.`] };
    }
  }

  /** A process that does not watch the stream, such as the CLI, looks only at its oldest timers. */
  private async problemsOf(name: string, stallAfter: number): Promise<string[]> {
    const { broker } = this.context;
    const watch = this.watches.get(name);
    if (watch) return watch.problems(stallAfter);
    const stream = (await broker.mayPublish(readSubject(name))) && (await broker.stream(name));
    if (!stream) return [];
    try {
      const { stuck } = await findStuck(broker, stream, OLDEST);
      return stallProblems(name, longestStuck(stream, stuck), stallAfter);
    } catch (error) {
      // Behind a leaf node, the timers of some streams can be counted but not read.
      if (isUnsafeRead(error)) return [];
      throw error;
    }
  }

  private async readGauge(): Promise<{ value: number }[]> {
    const { clock } = this.context;
    const { streams } = this.schedules;
    if (this.largeCount && clock.now() < this.largeCount.until) return [{ value: this.largeCount.value }];
    const value = (await streams.count(streams.own))?.waiting;
    if (value === undefined) return [];
    if (value >= LARGE_COUNT) this.largeCount = { value, until: clock.now() + LARGE_COUNT_LIFETIME };
    return [{ value }];
  }
}
