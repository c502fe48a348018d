import { ATTEMPT_RECORD, type AttemptRecord, hurried, wasJustHurried } from '../../../core/retries/attempt-store.js';
import { parse } from '../../../util/shape.js';
import { digest } from '../../../util/text.js';
import type { StagedRetry } from '../database-status.js';
import type { Sql } from '../sql.js';
import { shownText } from '../stored-message.js';

type Column = 'epoch' | 'key' | 'stream' | 'sequence' | 'subject' | 'deliveries' | 'attempts' | 'due_in' | 'now';
type Row = Record<Column, string>;

const IS_OURS = 's.service = $1::text and s.consumer = $2::text';

export async function listStagedRetries(
  sql: Sql,
  consumer: string,
  after: number,
  limit: number,
): Promise<StagedRetry[]> {
  return (await readRows(sql, consumer, `> ${after}`, limit)).map((row) => {
    const record = recordOf(row);
    const dueAt = new Date(Number(row.now) + Number(row.due_in));
    return {
      stream: row.stream,
      sequence: Number(row.sequence),
      subject: shownText(row.subject),
      record,
      // Someone may have set the time to `infinity`, to hold the row back.
      dueAt: record && isUnclaimed(row, record) && !Number.isNaN(dueAt.getTime()) ? dueAt : undefined,
    };
  });
}

/** Makes the message's row due, and returns true, if it waits for a retry. */
export async function hurryStaged(sql: Sql, consumer: string, sequence: number): Promise<boolean> {
  // A sequence has several rows only after a reset with `reprocess`, or if its stream was recreated.
  for (const row of await readRows(sql, consumer, `= ${sequence}`, 100)) {
    const record = recordOf(row);
    if (!record?.error || record.verdict || !isUnclaimed(row, record) || Number(row.due_in) <= 0) continue;
    if (wasJustHurried(record, Number(row.now), sql.context.timings.retryMargin)) continue;
    // The change counts as a claim that was handed back. That stops the worker in which the row failed from setting
    // its delay late, and it is not mistaken for a crash.
    const changed = { ...hurried(record, Number(row.now)), handBacks: record.handBacks + 1 };
    const statement = `update ${sql.tables.staged} s set due_at = ${sql.now}, deliveries = deliveries + 1, attempts = $4::text
       where ${IS_OURS} and s.epoch = ${row.epoch} and s.message_id = $3::text and s.deliveries = ${row.deliveries}
       returning pg_notify('${sql.channel}', '${digest(16, consumer)}')::text`;
    const params = [sql.service, consumer, row.key, JSON.stringify(changed)];
    if ((await sql.transaction((tx) => sql.query(statement, params, tx))).length > 0) return true;
  }
  return false;
}

function readRows(sql: Sql, consumer: string, sequenceIs: string, limit: number): Promise<Row[]> {
  return sql.query<Row>(
    `select epoch::text, message_id as key, stream, s.sequence::text, subject, deliveries::text, attempts,
       ${sql.until('due_at')} as due_in, round(extract(epoch from ${sql.now}) * 1000)::text as now
     from ${sql.tables.staged} s where ${IS_OURS} and s.sequence ${sequenceIs} and attempts is not null
     order by s.sequence limit ${limit}`,
    [sql.service, consumer],
  );
}

/** A corrupt record is reported when its row is claimed. */
function recordOf({ attempts }: Row): AttemptRecord | undefined {
  return parse<AttemptRecord>(attempts, ATTEMPT_RECORD.shape);
}

/** Returns true if the row's last claim has an outcome. Otherwise `due_at` is the end of a claim, not of a backoff. */
function isUnclaimed({ deliveries }: Row, { retry, failures, handBacks }: AttemptRecord): boolean {
  return Number(deliveries) === retry?.delivery || Number(deliveries) === failures + handBacks;
}
