import type { Attributes, BatchObservableResult, ObservableGauge } from '@opentelemetry/api';
import { WaitingMessages } from '../../core/progress/waiting.js';
import type { JetStreamErrorInfo } from '../../core/logging/hooks.js';
import type { DatabaseStatus } from '../sql/database-status.js';
import type { SqlRoute } from '../sql/transactional.js';
import type { Context } from '../../core/context.js';
import type { Lag } from '../../core/runtime/consumer-kind.js';
import type { ConsumerDirectory } from '../../core/runtime/directory.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Feature, FeatureGauge } from '../../core/runtime/feature.js';
import { messageOf } from '../../util/error-text.js';
import { ofConsumer, SYSTEM } from './attributes.js';
import type { OpenTelemetry } from './open-telemetry.js';
import { Reading } from './reading.js';

/** @internal Where the gauges get their values. */
export interface GaugeSources {
  readonly engine: Pick<Engine, 'handlers' | 'isConnected'>;
  readonly directory: ConsumerDirectory;
  readonly features: readonly Feature[];
  /** Returns `undefined` if the application has no `JetStreamSqlModule`. */
  database(): { status(): Promise<DatabaseStatus> } | undefined;
}

interface Watched {
  readonly route: SqlRoute;
  readonly lag: Reading<Lag>;
  /** The age of the oldest waiting message, in seconds. */
  readonly age: Reading<number>;
}

/** @internal The gauges. Their values are read only when metrics are collected. */
export class Gauges {
  private readonly gauges: Record<
    'inFlight' | 'lag' | 'unsettled' | 'age' | 'inbox' | 'inboxAge' | 'outbox' | 'outboxAge',
    ObservableGauge
  >;
  private readonly ofFeatures: { gauge: ObservableGauge; values: Reading<Awaited<ReturnType<FeatureGauge['read']>>> }[];
  private readonly watched: Watched[] = [];
  private readonly backlogs: Reading<DatabaseStatus> | undefined;

  constructor(
    private readonly context: Context,
    private readonly telemetry: OpenTelemetry,
    private readonly sources: GaugeSources,
  ) {
    const database = sources.database();
    const gauge = (name: string, description: string, unit = '{message}'): ObservableGauge =>
      telemetry.sdk.meter.createObservableGauge(`nest_jetstream.${name}`, { description, unit });
    this.gauges = {
      inFlight: gauge('in_flight', 'Attempts under way in this process'),
      lag: gauge('consumer.lag', 'Messages that have not been delivered yet'),
      unsettled: gauge('consumer.unsettled', 'Messages delivered to any process and not settled'),
      inbox: gauge('inbox.backlog', 'Staged messages that are not processed yet'),
      outbox: gauge('outbox.backlog', 'Committed messages that are not published yet'),
      age: gauge('consumer.oldest_age', 'Age of the oldest message that is not settled', 's'),
      inboxAge: gauge('inbox.oldest_age', 'Age of the oldest staged message', 's'),
      outboxAge: gauge('outbox.oldest_age', 'Age of the oldest message that is not published yet', 's'),
    };
    this.ofFeatures = sources.features
      .flatMap(({ gauges = [] }) => gauges)
      .map((each) => ({
        gauge: gauge(each.name, each.description, each.unit),
        values: new Reading(() => each.read(), this.reporter(`The value of ${each.name}`, { source: 'consumer' })),
      }));
    this.backlogs =
      database && new Reading(() => database.status(), this.reporter('The backlogs', { source: 'database' }));
  }

  /** Registers the gauges, and removes them when shutdown begins, as the application may then close its pool. */
  observeUntilShutdown(): void {
    const { sdk } = this.telemetry;
    const { draining } = this.context.shutdown;
    if (draining.aborted) return;
    const all = [...Object.values(this.gauges), ...this.ofFeatures.map(({ gauge }) => gauge)];
    const collect = (result: BatchObservableResult): Promise<void> => this.collect(result);
    sdk.meter.addBatchObservableCallback(collect, all);
    draining.addEventListener('abort', () =>
      sdk.guard({}, () => sdk.meter.removeBatchObservableCallback(collect, all)),
    );
  }

  private watchNewHandlers(): Watched[] {
    const { directory, engine } = this.sources;
    const waiting = new WaitingMessages(this.context.broker);
    return engine.handlers.slice(this.watched.length).map((handler) => {
      const { record, route } = handler;
      const { consumer } = route;
      const onError = this.reporter('The lag', { source: 'consumer', consumer });
      const readAge = async (): Promise<number | undefined> => {
        const { states } = await directory.locate(record);
        const storedAt = await waiting.oldest(states);
        return storedAt && secondsBetween(storedAt, states[0]!.now);
      };
      return {
        route,
        lag: new Reading(() => directory.readLag(handler), onError),
        age: new Reading(readAge, this.reporter('The oldest message', { source: 'consumer', consumer })),
      };
    });
  }

  private async collect(result: BatchObservableResult): Promise<void> {
    // The handlers are looked up here, because a start in the background adds them after the bootstrap, group by group.
    this.watched.push(...this.watchNewHandlers());
    await Promise.all([
      ...this.watched.map((each) => this.observeHandler(result, each)),
      this.observeBacklogs(result),
      this.observeFeatures(result),
    ]);
  }

  private async observeFeatures(result: BatchObservableResult): Promise<void> {
    if (!this.sources.engine.isConnected) return;
    const observed = this.ofFeatures.map(async ({ gauge, values }) => {
      for (const { consumer, value } of (await values.take()) ?? [])
        result.observe(gauge, value, consumer === undefined ? this.ofService : ofConsumer(consumer));
    });
    await Promise.all(observed);
  }

  private get ofService(): Attributes {
    return { ...SYSTEM, 'nest_jetstream.service': this.context.settings.service };
  }

  private async observeHandler(result: BatchObservableResult, { route, lag, age }: Watched): Promise<void> {
    const attributes = ofConsumer(route.consumer);
    result.observe(this.gauges.inFlight, this.telemetry.inFlight(route.consumer), attributes);
    const read = this.sources.engine.isConnected ? await lag.take() : undefined;
    if (!read) return;
    result.observe(this.gauges.lag, read.lag, attributes);
    result.observe(this.gauges.unsettled, read.unsettled, attributes);
    const upstreamFor = read.upstreamSince && secondsBetween(read.upstreamSince, this.context.clock.now());
    const ages =
      read.lag + read.unsettled > 0 ? [await age.take(), upstreamFor].filter((each) => each !== undefined) : [0];
    if (ages.length > 0) result.observe(this.gauges.age, Math.max(...ages), attributes);
  }

  private async observeBacklogs(result: BatchObservableResult): Promise<void> {
    const status = await this.backlogs?.take();
    if (!status) return;
    const { clock } = this.context;
    const ageOf = (oldestAt?: Date | null): number => (oldestAt ? secondsBetween(oldestAt.getTime(), clock.now()) : 0);
    const { ofService } = this;
    result.observe(this.gauges.outbox, status.outbox.backlog, ofService);
    result.observe(this.gauges.outboxAge, ageOf(status.outbox.oldestAt), ofService);
    for (const { route } of this.watched) {
      if (route.options.transactional !== 'staged') continue;
      const staged = status.inbox.consumers.find(({ consumer }) => consumer === route.consumer);
      result.observe(this.gauges.inbox, staged?.backlog ?? 0, ofConsumer(route.consumer));
      result.observe(this.gauges.inboxAge, ageOf(staged?.oldestAt), ofConsumer(route.consumer));
    }
  }

  private reporter(what: string, info: JetStreamErrorInfo): (cause: unknown) => void {
    const { notifier } = this.context;
    return (cause) =>
      notifier.report(new Error(`${what} could not be read for metrics: ${messageOf(cause)}.`, { cause }), info);
  }
}

function secondsBetween(earlier: number, later: number): number {
  return Math.max(0, later - earlier) / 1000;
}
