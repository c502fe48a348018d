import type { AttemptRecords } from '../../../core/retries/attempt-history.js';
import { EpochStep } from '../../../core/runtime/epoch.js';
import { tellOutcome } from '../../../core/logging/outcomes.js';
import type { Route } from '../../../core/runtime/route.js';
import type { Started } from '../../../core/runtime/runner.js';
import { sharedWork } from '../../../core/runtime/shared-work.js';
import { type Provisioned, Supervisor } from '../../../core/runtime/supervisor.js';
import { type Source, type Work, Worker } from '../../../core/runtime/worker.js';
import type { Notifications } from '../notifications.js';
import type { Sql } from '../sql.js';
import { StagedFeed } from './feed.js';
import { Receiver } from './receiver.js';
import { type StagedMessage, StagedTable } from './table.js';

/** One batch is stored while the next arrives. */
const RECEIVED_AT_ONCE = 512;
const DEFAULT_PREFETCH = 64;

/** A staged handler is two workers: one from the consumer to the table, and one from the table to the handler. */
export function stage(sql: Sql, notifications: Notifications, route: Route, provisioned: Provisioned): Started {
  const { services } = sql;
  const { consumer, pattern, options } = route;
  const table = new StagedTable(sql, consumer);
  const supervisor = new Supervisor(services, provisioned);
  const reporter = (phrase: string): ((error: Error) => void) => sql.reporter(phrase, { source: 'inbox', consumer });

  let feed: StagedFeed;
  const receiver = new Receiver({
    sql,
    table,
    stored: () => feed.expect(),
    onError: reporter('Messages could not be staged, and stay in NATS'),
  });
  const receiving = new Worker(services, supervisor, {
    pattern,
    codec: options.codec,
    concurrency: RECEIVED_AT_ONCE,
    prefetch: 0,
    outside: [],
    inside: [new EpochStep(services, consumer)],
    handle: (held) => receiver.receive(held),
    room: { demand: (...state) => receiver.room(...state), onGrowth: (wake) => (receiver.onRoom = wake) },
    settled: (held, outcome) => {
      if (outcome.kind === 'ack' && outcome.duplicate) tellOutcome(services, route, held, outcome);
    },
    close: () => receiver.close(),
  });

  const source = tableSource(supervisor, attemptRecords(sql, table), (listener) => {
    return (feed = new StagedFeed({
      table,
      listener,
      clock: services.clock,
      pollInterval: sql.pollInterval,
      lease: () => supervisor.ackWait,
      removed: (count) => receiver.removed(count),
      onError: reporter('The staged messages could not be reached'),
    }));
  });
  const work = { ...sharedWork(services, route, supervisor, source), prefetch: options.prefetch ?? DEFAULT_PREFETCH };
  const processing = new Worker(services, source, work);
  notifications.on(table.notification, () => feed.expect());
  // A redriven letter is not staged again: it runs from the redrive stream, in the same kind of transaction.
  const redriveWork = (): Work => ({ ...sharedWork(services, route, supervisor), scheduler: processing.scheduler });
  return { runners: [receiving, processing], redriveWork };
}

/** The table reports its own trouble, and has none of a consumer's to be supervised for. */
function tableSource(supervisor: Supervisor, attempts: AttemptRecords, open: Source['open']): Source {
  const nothing = (): void => {};
  return {
    name: supervisor.name,
    get ackWait() {
      return supervisor.ackWait;
    },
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

/** A record is a column of its message's row: it comes with the claim, and goes with the row. */
function attemptRecords({ services }: Sql, table: StagedTable): AttemptRecords {
  return {
    describe: (error) => services.attempts.describe(error),
    read: ({ message }) => {
      const { record } = message as StagedMessage;
      return Promise.resolve(record && { record, revision: 0 });
    },
    write: ({ message }, record) => table.writeRecord(message as StagedMessage, record).then(() => 0),
    remove: () => Promise.resolve(),
  };
}
