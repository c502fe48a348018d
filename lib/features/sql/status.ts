import type { Backlog, DatabaseStatus } from './database-status.js';
import type { Sql } from './sql.js';
import { shownText } from './stored-message.js';

const MAX_FAILING_SHOWN = 100;

interface Counted {
  backlog: string;
  oldest: string | null;
}

/** Once the signal has aborted, it rejects instead of sending its next statement. */
export async function readDatabaseStatus(sql: Sql, signal?: AbortSignal): Promise<DatabaseStatus> {
  const { tables, service } = sql;
  const counts = (time: string): string =>
    `count(*)::text as backlog, floor(extract(epoch from min(${time})) * 1000)::text as oldest`;
  const staged = await sql.query<Counted & { consumer: string | null }>(
    `select consumer, ${counts('received_at')} from ${tables.staged} where service = $1::text
     group by rollup (consumer) order by consumer nulls first`,
    [service],
  );
  signal?.throwIfAborted();
  const [unsent] = await sql.query<Counted>(
    `select ${counts('created_at')} from (
       select created_at from ${tables.outbox} where service = $1::text and sent_at is null and retry_at is null
       union all select created_at from ${tables.outbox} where service = $1::text and retry_at is not null
     ) unsent`,
    [service],
  );
  signal?.throwIfAborted();
  const failing = await sql.query<
    Record<'row' | 'id' | 'subject' | 'attempts', string> & Record<'key' | 'error', string | null>
  >(
    `select o.id::text as row, message_id as id, subject, key, attempts::text, error from ${tables.outbox} o
     where service = $1::text and retry_at is not null and attempts > 0 order by o.id + 0 limit ${MAX_FAILING_SHOWN}`,
    [service],
  );
  return {
    inbox: {
      ...toBacklog(staged[0]!),
      consumers: staged.slice(1).map((row) => ({ consumer: row.consumer!, ...toBacklog(row) })),
    },
    outbox: {
      ...toBacklog(unsent!),
      failing: failing.map(({ row, id, subject, key, attempts, error }) => ({
        row,
        id: shownText(id),
        subject: shownText(subject),
        key: key && shownText(key),
        attempts: Number(attempts),
        error: shownText(error ?? ''),
      })),
    },
  };
}

function toBacklog({ backlog, oldest }: Counted): Backlog {
  return { backlog: Number(backlog), oldestAt: oldest === null ? null : new Date(Number(oldest)) };
}
