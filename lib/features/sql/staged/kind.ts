import type { StreamState } from '../../../broker/broker.js';
import type { AttemptRecords } from '../../../core/retries/attempt-history.js';
import { describeWithin } from '../../../core/retries/attempt-store.js';
import type { ConsumerKind, ProvisionedHandler } from '../../../core/runtime/consumer-kind.js';
import { EpochStep } from '../../../core/runtime/epoch.js';
import type { Route } from '../../../core/runtime/route.js';
import type { Started } from '../../../core/runtime/runner.js';
import { provisionSharedConsumer } from '../../../core/runtime/shared-kind.js';
import type { Provisioned, Supervisor } from '../../../core/runtime/supervisor.js';
import type { Source, Work } from '../../../core/runtime/work.js';
import type { Workers } from '../../../core/runtime/workers.js';
import type { ControlStore } from '../../../core/storage/control-store.js';
import type { Notifications } from '../notifications.js';
import type { Sql } from '../sql.js';
import type { SqlRoute } from '../transactional.js';
import { StagedFeed } from './feed.js';
import { Receiver } from './receiver.js';
import { hurryStaged } from './retries.js';
import { type StagedMessage, StagedTable } from './table.js';

/** This is enough to store one batch while the next arrives. */
const RECEIVE_CONCURRENCY = 512;
const DEFAULT_PREFETCH = 64;

/** A staged handler is two workers: one from the consumer to the table, and one from the table to the handler. */
export class StagedKind implements ConsumerKind {
  readonly name = 'staged';
  private readonly feeds = new Map<string, StagedFeed>();

  constructor(
    private readonly sql: Sql,
    private readonly notifications: Notifications,
    private readonly workers: Workers,
    private readonly control: ControlStore,
  ) {}

  claims({ options }: SqlRoute): boolean {
    return options.transactional === 'staged';
  }

  async provision(route: Route, stream: StreamState, refuseReplay: () => Promise<void>): Promise<ProvisionedHandler> {
    const provisioned = await provisionSharedConsumer(this.sql.context, route, stream, refuseReplay);
    return { state: provisioned.state, start: () => this.start(route, provisioned) };
  }

  /** Returns false if the row does not wait for a retry. The handler may run in another process. */
  async retryNow(consumer: string, sequence: number): Promise<boolean> {
    const isHurried = await hurryStaged(this.sql, consumer, sequence);
    if (isHurried) this.feeds.get(consumer)?.expect();
    return isHurried;
  }

  private start(route: Route, provisioned: Provisioned): Started {
    const { sql, workers } = this;
    const { consumer, options } = route;
    const table = new StagedTable(sql, consumer);
    const supervisor = workers.supervise(provisioned);
    const reporter = (phrase: string): ((error: Error) => void) => sql.reporter(phrase, { source: 'inbox', consumer });

    let feed: StagedFeed;
    const receiver = new Receiver({
      sql,
      table,
      stored: () => feed.expect(),
      onError: reporter('Messages could not be staged, and stay in NATS'),
    });
    const receiving = workers.start(supervisor, this.receivingWork(route, receiver));

    const source = tableSource(supervisor, attemptRecords(sql, table), (listener) => {
      feed = new StagedFeed({
        table,
        listener,
        clock: sql.context.clock,
        pollInterval: sql.pollInterval,
        claimDuration: () => supervisor.ackWait,
        removed: (count) => receiver.removed(count),
        onError: reporter('The staged messages could not be reached'),
      });
      this.feeds.set(consumer, feed);
      return feed;
    });
    const prefetch = options.prefetch ?? DEFAULT_PREFETCH;
    const processing = workers.start(source, { ...workers.workOf(route, supervisor, source), prefetch });
    this.notifications.on(table.notification, () => feed.expect());
    workers.retryRequests.serve(consumer, {
      has: () => true,
      end: ({ sequence }) => this.retryNow(consumer, sequence),
    });
    // A redriven message is not staged again. It runs from the redrive stream, in the same kind of transaction.
    const redriveWork = (): Work => ({ ...workers.workOf(route, supervisor), scheduler: processing.scheduler });
    return { runners: [receiving, processing], redriveWork };
  }

  private receivingWork(route: Route, receiver: Receiver): Work {
    return {
      pattern: route.pattern,
      codec: route.options.codec,
      concurrency: RECEIVE_CONCURRENCY,
      prefetch: 0,
      steps: { epoch: new EpochStep(this.sql.context, this.control, route.consumer) },
      handle: (held) => receiver.receive(held),
      room: { demand: (...state) => receiver.room(...state), onGrowth: (wake) => (receiver.onRoom = wake) },
      settled: (held, outcome) => {
        if (outcome.kind === 'ack' && outcome.duplicate) this.workers.reportOutcome(route, held, outcome);
      },
      close: () => receiver.close(),
    };
  }
}

/**
 * Returns the table as a worker's source. The table reports its own errors, and needs none of a consumer's supervision.
 */
function tableSource(supervisor: Supervisor, attempts: AttemptRecords, open: Source['open']): Source {
  const nothing = (): void => {};
  return {
    name: supervisor.name,
    get ackWait() {
      return supervisor.ackWait;
    },
    maxAckPending: supervisor.maxAckPending,
    maxDeliver: Infinity,
    attempts,
    open,
    faulted: (error, held) => supervisor.faulted(error, held),
    repair: () => Promise.resolve(0),
    active: nothing,
    interrupted: nothing,
    resumed: nothing,
    settlementFailed: nothing,
    close: nothing,
  };
}

/** Stores each attempt record in a column of its message's row. The claim reads it, and it is deleted with the row. */
function attemptRecords({ context }: Sql, table: StagedTable): AttemptRecords {
  return {
    describe: (error) => describeWithin(context.broker.maxPayload, error),
    read: ({ message }) => {
      const { record } = message as StagedMessage;
      return Promise.resolve(record && { record, revision: 0 });
    },
    write: ({ message }, record) => table.writeRecord(message as StagedMessage, record).then(() => 0),
    remove: () => Promise.resolve(),
  };
}
