import type { AttemptRecord } from '../../core/retries/attempt-store.js';

/** The rows of one table that are waiting to be processed. */
export interface Backlog {
  /** The number of rows. */
  backlog: number;
  /** When the oldest row was written, or `null` if there is none. */
  oldestAt: Date | null;
}

/** The service's backlogs in its database. */
export interface DatabaseStatus {
  /** Staged messages that are not processed yet: the total, and an entry for each consumer that has some. */
  inbox: Backlog & { consumers: (Backlog & { consumer: string })[] };
  /** Messages that are committed but not published yet. `failing` lists the oldest 100 whose publish failed. */
  outbox: Backlog & {
    failing: { row: string; id: string; subject: string; key: string | null; attempts: number; error: string }[];
  };
}

/** @internal Says that outbox rows are waiting. It is a stall only if it lasts long enough. */
export interface RelayTrouble {
  /** How long no instance has published any of the rows. */
  readonly millis: number;
  /** The most likely cause, with the last error. */
  readonly reason: string;
}

/** @internal A staged row that has an attempt record. */
export interface StagedRetry {
  readonly stream: string;
  readonly sequence: number;
  readonly subject: string;
  /** It is `undefined` if the record is corrupt. */
  readonly record: AttemptRecord | undefined;
  /** When the row can be claimed, if it waits for a retry. */
  readonly dueAt: Date | undefined;
}

/**
 * @internal What the Nest layer, the admin and the harness need from the SQL feature, whose code the main entry point
 * does not load.
 */
export interface Database {
  /** The most transactions that handlers have open at once in this process. */
  readonly maxTransactions: number;
  /** How long consumed messages are remembered, in milliseconds. */
  readonly retention: number;
  status(): Promise<DatabaseStatus>;
  /** Returns `undefined` if no outbox row waits. It never rejects, and answers within two seconds. */
  relayTrouble(): Promise<RelayTrouble | undefined>;
  /** Returns the first rows after that stream sequence that have an attempt record. */
  stagedRetries(consumer: string, after: number, limit: number): Promise<StagedRetry[]>;
  /** Makes the staged row due, and returns true, if it waits for a retry. */
  retryNow(consumer: string, sequence: number): Promise<boolean>;
  /** True while the transport waits for the database, outside the handlers' own code. */
  readonly isBusy: boolean;
  /** Immediately looks for rows that the application's own transactions have committed. */
  sweep(): void;
}
