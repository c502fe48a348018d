import type { JetStreamErrorInfo } from '../../core/logging/hooks.js';
import type { Context } from '../../core/context.js';
import { digest } from '../../util/text.js';
import { notATransaction } from './database.js';
import type { SqlSettings } from './options.js';
import { type Tables, tablesIn } from './schema.js';
import { isConflict, reasonOf } from './sql-state.js';

/** The transport's own statements run in READ COMMITTED, so their only conflict is a deadlock, which is rare. */
const MAX_OWN_RERUNS = 3;
export const READ_COMMITTED = 'set transaction isolation level read committed';

/** What the outbox and the inbox tell each other about a handler's open transaction. */
export interface HandlerTransaction {
  readonly isBatch: boolean;
  hasPublished: boolean;
}

/** Runs one service's statements and transactions on its database. */
export class Sql {
  readonly tables: Tables;
  readonly service: string;
  /** The channel on which the service's instances wake each other. */
  readonly channel: string;
  /** Handlers' open transactions. */
  readonly #handlerTransactions = new Map<unknown, HandlerTransaction>();
  /** True if the default isolation level is stricter, so that a transaction has to ask for READ COMMITTED. */
  isStricterByDefault = false;
  private inFlight = 0;

  // The settings and the transactions are `#private`, because they refer to the database's password, which logging an
  // `Outbox` must not print.
  readonly #settings: SqlSettings;

  constructor(
    settings: SqlSettings,
    readonly context: Context,
  ) {
    this.#settings = settings;
    this.tables = tablesIn(settings.schema);
    this.service = context.settings.service;
    this.channel = `njs1_${digest(16, settings.schema, this.service)}`;
  }

  get settings(): SqlSettings {
    return this.#settings;
  }

  get handlerTransactions(): Map<unknown, HandlerTransaction> {
    return this.#handlerTransactions;
  }

  /** The current time, as SQL. It is the database's time, so that workers' clocks do not have to agree. */
  get now(): string {
    const time = this.context.timings.databaseTime();
    return time === undefined ? 'now()' : `to_timestamp(${time / 1000})`;
  }

  get pollInterval(): number {
    return this.context.timings.pollInterval(this.settings.pollInterval);
  }

  /** Returns true while the transport waits for the database, but not while it waits for a handler to free the only connection. */
  get isBusy(): boolean {
    const handlers = this.handlerTransactions.size;
    return this.inFlight > handlers && handlers < (this.settings.database.poolSize ?? Infinity);
  }

  /** Returns SQL for the time that is `millis` milliseconds from now. */
  after(millis: string): string {
    return `(${this.now} + ${millis} * interval '1 millisecond')`;
  }

  /**
   * Returns SQL for the milliseconds from now until `time`, as text. It subtracts epochs, because PostgreSQL cannot
   * subtract an infinite time.
   */
  until(time: string): string {
    return `round((extract(epoch from ${time}) - extract(epoch from ${this.now})) * 1000)::text`;
  }

  query<Row>(text: string, params: string[], tx?: unknown): Promise<Row[]> {
    const send = (): Promise<Row[]> => this.settings.database.query(text, params, tx) as Promise<Row[]>;
    if (tx !== undefined) return this.counted(send);
    if (this.isStricterByDefault) return this.transaction((own) => this.query(text, params, own));
    return this.counted(() => rerunOnConflict(send));
  }

  /**
   * Runs one of the transport's own transactions, in which each statement sees everything committed before it. After a
   * deadlock, `work` is called again.
   */
  transaction<T>(work: (tx: unknown) => Promise<T>): Promise<T> {
    return rerunOnConflict(() =>
      this.committed(async (tx) => {
        if (this.isStricterByDefault) await this.query(READ_COMMITTED, [], tx);
        return work(tx);
      }),
    );
  }

  /**
   * Runs a transaction for a handler. It resolves only if the transaction was committed.
   *
   * @param work Returns the id that the transaction had before the handler ran, or `undefined` if it did not run.
   */
  handlerTransaction(work: (tx: unknown) => Promise<string | undefined>): Promise<void> {
    const { database } = this.settings;
    return this.committed(async (tx) => {
      const id = await work(tx);
      if (id === undefined || database.transaction === database.verifyingTransaction) return;
      // This fails in an aborted transaction, whose COMMIT would silently roll back.
      const [first] = await this.query<{ status: string }>('select txid_status($1::text::bigint) as status', [id], tx);
      if (first?.status === 'aborted') throw notATransaction();
    });
  }

  /** Returns a function that reports an error, prefixed with a phrase that says what failed. */
  reporter(phrase: string, info: JetStreamErrorInfo): (cause: unknown) => void {
    return (cause) => this.context.notifier.report(explained(phrase, cause), info);
  }

  /** Rejects if `work` did, even with an adapter that resolves after its rollback. */
  private committed<T>(work: (tx: unknown) => Promise<T>): Promise<T> {
    return this.counted(async () => {
      let result: Promise<T> | undefined;
      await this.settings.database.transaction((tx) => (result = work(tx)));
      if (!result) throw new Error("the adapter's transaction() resolved without calling its work");
      return result;
    });
  }

  private async counted<T>(work: () => Promise<T>): Promise<T> {
    this.inFlight++;
    try {
      return await work();
    } finally {
      this.inFlight--;
    }
  }
}

export function explained(phrase: string, cause: unknown): Error {
  return new Error(`${phrase}: ${reasonOf(cause)}.`, { cause });
}

async function rerunOnConflict<T>(work: () => Promise<T>): Promise<T> {
  for (let reruns = 0; ; reruns++) {
    try {
      return await work();
    } catch (error) {
      if (reruns === MAX_OWN_RERUNS || !isConflict(error)) throw error;
    }
  }
}

/** The key of an advisory lock, in decimal. Instances of different releases must agree on it. */
export function lockKey(...parts: string[]): string {
  return BigInt(`0x${digest(15, 'njs1', ...parts)}`).toString();
}
