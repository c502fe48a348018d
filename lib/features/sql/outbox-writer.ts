import { insertRow, insertSeveralRows, type NewRow } from './outbox-table.js';
import type { Sql } from './sql.js';

/** A statement takes no further row once it has this many bytes of messages. */
const STATEMENT_BYTES = 16 * 1024 * 1024;

interface Statement {
  readonly rows: Set<NewRow>;
  /** What the statement waits for. None of these rejects. */
  readonly checks: Promise<unknown>[];
  /** The condition of the mark that all of its rows have, if any. */
  readonly condition: string | undefined;
  bytes: number;
  readonly done: Promise<boolean>;
}

/**
 * Writes the outbox rows of a batch's transaction. Rows that are published together, with no `await` between them,
 * share a statement. No row waits for the commit, so a savepoint after an `await` still follows it.
 */
export class OutboxWriter {
  private readonly open = new WeakMap<object, Statement>();

  constructor(private readonly sql: Sql) {}

  /**
   * Returns false if the condition kept the row out.
   *
   * @param check The row keeps its place until this has ended, and is left out if it rejects.
   */
  async write(tx: object, row: NewRow, condition: string | undefined, check?: Promise<void>): Promise<boolean> {
    const statement = this.statementFor(tx, condition);
    statement.rows.add(row);
    statement.bytes += row.message.size;
    if (check) statement.checks.push(check.catch(() => statement.rows.delete(row)));
    // A refusal waits for the other rows, or they would follow the handler's rollback to a savepoint.
    const isWritten = await statement.done;
    await check;
    return isWritten;
  }

  private statementFor(tx: object, condition: string | undefined): Statement {
    const last = this.open.get(tx);
    if (last && last.bytes < STATEMENT_BYTES && last.condition === condition) return last;
    const done = Promise.resolve().then(() => this.send(tx, statement));
    // It waits for the last statement's checks too, so that it cannot overtake it.
    const statement: Statement = { rows: new Set(), checks: [...(last?.checks ?? [])], condition, bytes: 0, done };
    this.open.set(tx, statement);
    return statement;
  }

  private async send(tx: object, statement: Statement): Promise<boolean> {
    if (this.open.get(tx) === statement) this.open.delete(tx);
    if (statement.checks.length > 0) await Promise.all(statement.checks);
    const rows = [...statement.rows];
    if (rows.length > 1) return insertSeveralRows(this.sql, tx, rows, statement.condition);
    return !rows[0] || insertRow(this.sql, tx, rows[0], statement.condition);
  }
}
