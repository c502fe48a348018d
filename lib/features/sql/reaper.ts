import { Loop } from '../../util/loop.js';
import type { Sql } from './sql.js';

const BATCH_ROWS = 1000;
/** The pause between two batches, which lets other work use the connection. */
const BETWEEN_BATCHES = 10;
const SHORTEST_SLEEP = 60_000;

/** Removes the service's consumed and sent rows once they are older than `retention`. */
export function reaper(sql: Sql): Loop {
  const pass = async (): Promise<number> =>
    Math.min(await reap(sql, sql.tables.inbox, 'consumed_at'), await reap(sql, sql.tables.outbox, 'sent_at'));
  return new Loop(sql.context.clock, pass, sql.reporter('Old rows could not be removed', { source: 'database' }));
}

/** Removes one batch of old rows, and returns the milliseconds until there is more to remove. */
async function reap(sql: Sql, table: string, time: string): Promise<number> {
  const { retention, archive } = sql.settings;
  // The limit is hidden in a subquery. With a visible limit and no statistics, the planner would sort every old row for
  // each batch.
  const [result] = await sql.query<{ removed: string; oldest: string | null }>(
    `with removed as (
       delete from ${table} where ctid = any(array(
         select ctid from ${table} where service = $1::text and ${time} <= ${sql.after(`-${retention}`)}
         order by ${time} limit (select ${BATCH_ROWS}) for update skip locked
       )) returning ${archive ? '*' : '1'}
     ) ${archive ? `, archived as (insert into ${table}_archive select * from removed)` : ''}
     select (select count(*) from removed)::text as removed,
       (select ${sql.until(time)} from ${table} where service = $1::text and ${time} is not null
        order by ${time} limit 1) as oldest`,
    [sql.service],
  );
  if (Number(result!.removed) === BATCH_ROWS) return BETWEEN_BATCHES;
  return Math.max(Number(result!.oldest ?? 0) + retention, Math.min(retention, SHORTEST_SLEEP));
}
