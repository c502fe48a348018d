import { insertRow, insertSeveralRows, type NewRow } from './outbox-table.js';
import type { Sql } from './sql.js';

/** A statement takes no further row once it has this many bytes of messages. */
const STATEMENT_BYTES = 16 * 1024 * 1024;

interface Statement {
  readonly rows: NewRow[];
  bytes: number;
  readonly done: Promise<unknown>;
}

/**
 * Writes the outbox rows of a batch's transaction. Rows that are published together, with no `await` between them,
 * share a statement. No row waits longer than that, so a savepoint or the commit after an `await` still follows it.
 */
export class OutboxWriter {
  private readonly open = new WeakMap<object, Statement>();

  constructor(private readonly sql: Sql) {}

  write(tx: object, row: NewRow): Promise<unknown> {
    let statement = this.open.get(tx);
    if (!statement || statement.bytes >= STATEMENT_BYTES) {
      const rows: NewRow[] = [];
      statement = { rows, bytes: 0, done: Promise.resolve().then(() => this.send(tx, rows)) };
      this.open.set(tx, statement);
    }
    statement.rows.push(row);
    statement.bytes += row.message.size;
    return statement.done;
  }

  private send(tx: object, rows: readonly NewRow[]): Promise<unknown> {
    if (this.open.get(tx)?.rows === rows) this.open.delete(tx);
    if (rows.length > 1) return insertSeveralRows(this.sql, tx, rows);
    return insertRow(this.sql, tx, rows[0]!.message, rows[0]!.key);
  }
}
