import type { Step } from '../../core/delivery/pipeline.js';
import type { Route } from '../../core/runtime/route.js';
import type { Started } from '../../core/runtime/runner.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';

/** The rows of one table that wait to be worked on. */
export interface Backlog {
  /** How many there are. */
  backlog: number;
  /** When the oldest was written, or `null` if there is none. */
  oldestAt: Date | null;
}

/** The service's backlogs in its database. */
export interface DatabaseStatus {
  /** Staged messages that are not processed yet, in all and for each consumer that has some. */
  inbox: Backlog & { consumers: (Backlog & { consumer: string })[] };
  /** Messages that are committed and not published yet, with the oldest hundred whose publish failed. */
  outbox: Backlog & {
    failing: { row: string; id: string; subject: string; key: string | null; attempts: number; error: string }[];
  };
}

/** @internal Outbox rows wait. Whether that is a stall depends on how long. */
export interface RelayTrouble {
  /** For how long no instance has published any of them. */
  readonly millis: number;
  /** The best cause known, with the last error. */
  readonly reason: string;
}

/** @internal What `JetStreamSqlModule` adds to the transport. */
export interface Database {
  /** The most transactions that handlers have open at once in this process. */
  readonly maxTransactions: number;
  /** How long consumed messages are remembered, in milliseconds. */
  readonly retention: number;
  /** Brings the tables up to date, and starts the relay and the reaper. */
  prepare(routes: readonly Route[]): Promise<void>;
  /** `turn` waits for a connection to spare, and `inbox` is the transaction. */
  steps(route: Route, mustNotHandBack: () => boolean): { turn: Step; inbox: Step };
  /** The receiver and the processor of a staged handler. */
  stage(route: Route, provisioned: Provisioned): Started;
  status(): Promise<DatabaseStatus>;
  /** Returns `undefined` if no outbox row waits. It never rejects, and answers within two seconds. */
  relayTrouble(): Promise<RelayTrouble | undefined>;
  /** Publishes what handlers have committed. */
  drain(): Promise<void>;
  /** Starts nothing more, and gives back the connection that it listens on. */
  close(): void;
  /** For the test harness: whether it waits for the database, outside handlers' own code. */
  readonly isBusy: boolean;
  /** For the test harness: looks for rows that the application's own transactions have committed. */
  sweep(): void;
}
