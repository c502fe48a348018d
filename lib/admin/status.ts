import type { ConsumerState } from '../broker/broker.js';
import type { DatabaseStatus, RelayTrouble } from '../features/sql/database-status.js';
import type { Assembly } from '../create-engine.js';
import { readRelayTrouble, relayStall } from '../features/sql/relay-stall.js';
import type { SourceStatus } from '../features/sourcing/status.js';
import { type Duration, toMillis } from '../util/duration.js';
import type { Located } from '../core/runtime/consumer-kind.js';
import type { Feature, StatusPart } from '../core/runtime/feature.js';
import type { CircuitBreakerStatus } from '../features/circuit-breaker/status.js';
import type { CronStatus } from '../features/cron/status.js';
import type { GroupStatus } from '../features/groups/status.js';
import type { TimerStatus } from '../features/scheduling/status.js';
import type { OrderedStatus } from '../features/ordering/status.js';
import { DEFAULT_STALL_AFTER, isWindowFull, Stalls } from '../core/progress/stalls.js';
import { WaitingMessages } from '../core/progress/waiting.js';
import type { HandlerDescription } from '../core/storage/handler-description.js';
import { LetterCounter } from './letter-counts.js';
import { SqlStatusReader } from './sql-status.js';

export type { HandlerDescription };

/**
 * The result of `JetStreamAdmin.status()`. It includes `inbox` and `outbox` if `JetStreamSqlModule` is registered in this
 * process, or else if a worker of the service has reported them.
 */
export interface ServiceStatus extends Partial<DatabaseStatus> {
  /** One entry for each handler, whether or not it runs in this process. */
  consumers: ConsumerStatus[];
  /** One entry for each source or mirror of the service's declared streams. */
  sources: SourceStatus[];
  /** The number of dead letters, with those of parked keys: as many as `listDeadLetters` returns. */
  deadLetters: number;
  /** True if the numbers of dead letters are estimates, because an exact count would take long or has failed. */
  deadLettersAreEstimated?: boolean;
  /** The waiting timers. The field is missing if none of the service's streams allows schedules. */
  timers?: TimerStatus;
  /** When a worker counted `inbox` and `outbox`. It is set only if they come from a worker's report. */
  sqlReportedAt?: Date;
  /**
   * True if the workers' report is not current, because no worker runs or the database cannot be read. `inbox` and
   * `outbox` are then those of `sqlReportedAt`, and are missing if no count has ever succeeded.
   */
  sqlIsStale?: boolean;
  /** Why the database could not be read, the last time that it was tried. It is set only with `sqlIsStale`. */
  sqlError?: string;
  /** Problems of the service as a whole, each with its fix. */
  problems: string[];
}

/** The state of one handler's consumer. */
export interface ConsumerStatus {
  /** The consumer's name. */
  consumer: string;
  /** The application's stream that the consumer reads. */
  stream: string;
  /** The handler, as it was when a worker last started. It is missing if an earlier release started it last. */
  handler?: HandlerDescription;
  /** How many deliveries there were since the consumer was created or reset. Two readings give a rate. */
  deliveries: number;
  /** The number of the handler's dead letters, with those of its parked keys. */
  deadLetters: number;
  /** Messages that have not been delivered yet. */
  lag: number;
  /** Messages that were delivered and are not settled: running, queued, or waiting for a retry. */
  unsettled: number;
  /**
   * When the oldest undelivered or unsettled message was stored. It is `null` if there is none, or if this NATS user
   * may not read it.
   */
  oldestAt: Date | null;
  /** Redriven dead letters that are not finished. */
  redriving: number;
  /** True if an operator has paused the consumer. */
  paused: boolean;
  /**
   * True if messages are waiting, but no worker holds or pulls any. Either no worker is running, or a rate limit, a
   * circuit breaker or `maxBacklog` holds the workers back.
   */
  idle: boolean;
  /** True if a worker is asking for messages at this moment. One that has as many as it can hold does not ask. */
  pulled: boolean;
  /** Problems that stop messages from being processed, each with its fix. */
  problems: string[];
  /** Partitions and blocked keys. Only an ordered handler has this field. */
  ordered?: OrderedStatus;
  /** Partitions and backlogs. Only a handler with `group` has this field. */
  groups?: GroupStatus;
  /** Only a handler with `circuitBreaker` has this field. */
  circuitBreaker?: CircuitBreakerStatus;
  /** Only a `@JetStreamCron` handler has this field. */
  cron?: CronStatus;
}

/** Options of `JetStreamAdmin.status()`. */
export interface StatusOptions {
  /** Waiting work is reported as stalled when none of it was settled for this long. Default `'30s'`. */
  stallAfter?: Duration | undefined;
  /**
   * Takes `inbox` and `outbox` from the workers' report while that is current, even if this process has a database.
   * Otherwise it waits two seconds for the database, and sets `sqlIsStale` instead of rejecting. Use it for a page
   * that polls. Default `false`.
   */
  preferSqlReport?: boolean | undefined;
}

/** @internal */
export class StatusReader {
  private readonly messages: WaitingMessages;
  private readonly stalls: Stalls;
  private readonly letters: LetterCounter;
  private readonly sql: SqlStatusReader;

  constructor(private readonly assembly: Assembly) {
    this.messages = new WaitingMessages(assembly.context.broker);
    this.stalls = new Stalls(assembly.context, assembly.progress, this.messages);
    this.letters = new LetterCounter(assembly);
    this.sql = new SqlStatusReader(assembly, () => this.serverTime());
  }

  /** A handler of another process whose consumer is gone counts as removed, and is left out. */
  async read(options: StatusOptions): Promise<ServiceStatus> {
    const { control, deadLetters, directory, engine, sourcing } = this.assembly;
    const stallAfter = toMillis(options.stallAfter ?? DEFAULT_STALL_AFTER);
    const own = engine.handlers.map(({ record }) => record);
    const stored = await control.allConsumers();
    const records = new Map([...stored, ...own].map((record) => [record.consumer, record]));
    const located = await Promise.all([...records.values()].map((record) => directory.locate(record)));
    const present = located.filter(
      ({ consumer, states }) => states.length > 0 || own.some((each) => each.consumer === consumer),
    );
    const redriving = await deadLetters.redrives.allConsumers();
    const hasOrdered = stored.some(({ kind }) => kind === 'ordered');
    const letters = await this.letters.count([...records.keys()], hasOrdered);
    const consumers = await Promise.all(
      present.map((each) =>
        this.consumerStatus(each, redriving, letters.byConsumer.get(each.consumer) ?? 0, stallAfter),
      ),
    );
    const ofFeatures = await this.fromFeatures((feature) => feature.serviceStatus?.(stallAfter));
    const [trouble, sql] = await Promise.all([this.relayTrouble(), this.sql.read(options.preferSqlReport ?? false)]);
    return {
      consumers: consumers.sort((a, b) => a.consumer.localeCompare(b.consumer)),
      sources: await sourcing.status(stallAfter),
      deadLetters: letters.total,
      ...(letters.isEstimate && { deadLettersAreEstimated: true }),
      problems: [...letters.problems, ...relayStall(trouble, stallAfter), ...ofFeatures.problems],
      ...sql,
      ...ofFeatures.fields,
    };
  }

  private async fromFeatures(
    read: (feature: Feature) => Promise<StatusPart | undefined> | undefined,
  ): Promise<Required<StatusPart>> {
    const parts = await Promise.all(this.assembly.features.flatMap((feature) => read(feature) ?? []));
    return {
      fields: Object.assign({}, ...parts.map((part) => part?.fields)) as object,
      problems: parts.flatMap((part) => part?.problems ?? []),
    };
  }

  private relayTrouble(): Promise<RelayTrouble | undefined> {
    const { database, progress } = this.assembly;
    return database ? database.relayTrouble() : readRelayTrouble(progress.store, () => this.serverTime());
  }

  /** Any stream's state has the server's time. The dead-letter stream is used because an operator may read it. */
  private async serverTime(): Promise<number | undefined> {
    const { context, deadLetters } = this.assembly;
    return (await context.broker.stream(deadLetters.queue.store.box.stream.name))?.now;
  }

  private async consumerStatus(
    located: Located,
    redriving: readonly ConsumerState[],
    deadLetters: number,
    stallAfter: number,
  ): Promise<ConsumerStatus> {
    const { consumer, stream, handler, kind, states } = located;
    const sum = (some: readonly ConsumerState[], field: 'lag' | 'unsettled' | 'deliveries'): number =>
      some.reduce((total, state) => total + state[field], 0);
    const ownRedrives = redriving.filter(({ name }) => name === consumer);
    const paused = states.some((state) => state.paused);
    const problems = [
      ...(await this.stalls.find(located, stallAfter, ownRedrives)),
      ...states.flatMap((state) => fullWindowProblem(state) ?? []),
    ];
    if (!paused && ownRedrives[0]?.paused) problems.push('Its redrives are still paused. Resume it.');
    if (states.length === 0)
      problems.push('The consumer is gone. Recreate it if it is bound. Otherwise, restart the service.');
    const ofKind = states.length > 0 ? await kind.readStatus?.(located, stallAfter) : undefined;
    const ofFeatures = await this.fromFeatures((feature) => feature.handlerStatus?.(located, stallAfter));
    const oldest = Math.min((await this.messages.oldest(states)) ?? Infinity, ofKind?.upstreamSince ?? Infinity);
    return {
      consumer,
      stream,
      ...(handler && { handler }),
      deliveries: sum(states, 'deliveries'),
      deadLetters,
      lag: sum(states, 'lag') + (ofKind?.upstream ?? 0),
      unsettled: sum(states, 'unsettled'),
      oldestAt: oldest === Infinity ? null : new Date(oldest),
      redriving: sum(ownRedrives, 'lag') + sum(ownRedrives, 'unsettled'),
      paused,
      idle: states.some((state) => state.lag > 0 && state.unsettled === 0 && !state.isPulled && !state.paused),
      pulled: states.some(({ isPulled }) => isPulled),
      problems: [...problems, ...(ofKind?.problems ?? []), ...ofFeatures.problems],
      ...ofKind?.fields,
      ...ofFeatures.fields,
    };
  }
}

/** @internal */
export function fullWindowProblem(state: ConsumerState): string | undefined {
  if (!isWindowFull(state)) return undefined;
  const { name, unsettled } = state;
  return (
    `The ack window of ${name} is full: ${unsettled} message(s) are running or wait for a retry, and no new one is ` +
    'delivered. Fix what makes them fail, or raise `maxAckPending`.'
  );
}
