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

/** @internal What the ways in need of the SQL feature, whose code the main entry point does not load. */
export interface Database {
  /** The most transactions that handlers have open at once in this process. */
  readonly maxTransactions: number;
  /** How long consumed messages are remembered, in milliseconds. */
  readonly retention: number;
  status(): Promise<DatabaseStatus>;
  /** Returns `undefined` if no outbox row waits. It never rejects, and answers within two seconds. */
  relayTrouble(): Promise<RelayTrouble | undefined>;
  /** True while it waits for the database, outside handlers' own code. */
  readonly isBusy: boolean;
  /** Looks now for rows that the application's own transactions have committed. */
  sweep(): void;
}
