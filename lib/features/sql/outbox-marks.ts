// An outbox row that waits for a schema or an interceptor is inserted after `publish` was called. By then the caller may
// have rolled back, to a savepoint or altogether, and the connection may be in another request's transaction. So a mark
// is left in the transaction at the call, as a local setting, which either rollback removes. The insert requires it.
import type { Sql } from './sql.js';

const SETTING = 'nest_jetstream.outbox_marks';
const TOKEN_LENGTH = 12;

export interface Mark {
  /** An SQL condition that is true while the mark has not been rolled back. */
  readonly condition: string;
  readonly written: Promise<unknown>;
  /** Call it once for each `take`, when the row is written or has failed. */
  release(): void;
}

export class OutboxMarks {
  private issued = 0;
  /** The number of publishes that use each mark, oldest mark first. */
  private readonly inUse = new Map<number, number>();
  /** Publishes with no `await` between them share a mark, and so a statement. */
  private readonly shared = new WeakMap<object, { number: number; mark: Mark }>();

  constructor(private readonly sql: Sql) {}

  take(tx: object): Mark {
    const { number, mark } = this.shared.get(tx) ?? this.write(tx);
    this.inUse.set(number, (this.inUse.get(number) ?? 0) + 1);
    return mark;
  }

  private write(tx: object): { number: number; mark: Mark } {
    const number = ++this.issued;
    const token = `;${number.toString(36).padStart(TOKEN_LENGTH - 1, '0')}`;
    // Only marks from the oldest one in use are kept, or the setting would grow with each row of a long transaction.
    const [oldest = number] = this.inUse.keys();
    const marks = `current_setting('${SETTING}', true)`;
    const written = this.sql.query(
      `select length(set_config('${SETTING}', concat(right(${marks}, $1::text::int), $2::text), true))::text`,
      [String(Math.min((number - oldest) * TOKEN_LENGTH, 2 ** 30)), token],
      tx,
    );
    // A publish that needs the mark throws this error. One that has failed for another reason does not wait for it.
    void Promise.allSettled([written]);
    const release = (): void => {
      const users = this.inUse.get(number)! - 1;
      if (users > 0) this.inUse.set(number, users);
      else this.inUse.delete(number);
    };
    const entry = { number, mark: { condition: `strpos(${marks}, '${token}') > 0`, written, release } };
    this.shared.set(tx, entry);
    void Promise.resolve().then(() => this.shared.delete(tx));
    return entry;
  }
}
