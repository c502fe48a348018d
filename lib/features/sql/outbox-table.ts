import { headerBytes, MESSAGE_ID } from '../../broker/headers.js';
import type { Outgoing } from '../publishing/outgoing.js';
import { timerTimingOf } from '../scheduling/timing.js';
import { toError } from '../../util/error-text.js';
import { publishSubjectProblem } from '../../util/subject.js';
import { rowSubjectOf, TIMER_ROW_PREFIX } from './outbox-timers.js';
import { lockKey, type Sql } from './sql.js';
import { readHeaders, readSubject, shownText } from './stored-message.js';
import { toBase64, toStored, toStoredKey } from './stored-text.js';

// A row is fresh, deferred (it has `retry_at`) or sent. It is deferred when its publish failed, or when an earlier row
// of its key is deferred. So a key that is held up does not slow down the search for fresh rows.

export const OUTBOX_NOTIFICATION = 'outbox';
export const BATCH_ROWS = 500;
const BATCH_BYTES = 8 * 1024 * 1024;
/**
 * PostgreSQL ends the session of a relay that is frozen in its transaction for this long, so that another can take
 * over.
 */
const FROZEN_RELAY_TIMEOUT = '15s';

export interface OutboxRow {
  readonly row: string;
  readonly key: string | null;
  readonly subject: string;
  /** An error if the row is corrupt. */
  readonly message: Outgoing | Error;
  readonly attempts: number;
  readonly wasDeferred: boolean;
  /** True if an earlier row of its key is deferred. */
  readonly isBehind: boolean;
}

export interface NewRow {
  readonly message: Outgoing;
  readonly key: string | undefined;
}

export interface Deferral {
  readonly row: string;
  readonly delay: number;
  /** Set if the row's publish was tried and failed. */
  readonly error?: string;
}

export interface Wait {
  /** How long rows have waited without any being sent. */
  readonly millis: number;
  readonly lastFailure: { readonly row: string; readonly error: string } | undefined;
}

/**
 * Inserts a row in the application's own transaction. Returns false if `tx` is not an open transaction, as when it is a
 * pool.
 *
 * @param condition That of the row's mark, if it has one. It takes the place of the first statement.
 */
export async function insertInOwnTransaction(
  sql: Sql,
  tx: unknown,
  row: NewRow,
  condition: string | undefined,
): Promise<boolean> {
  // The insert itself checks the transaction id. The caller's ROLLBACK may come between the two statements, and the
  // insert would then be committed on its own.
  if (condition === undefined) {
    const [current] = await sql.query<{ id: string }>('select txid_current()::text as id', [], tx);
    condition = `txid_current() = ${BigInt(current!.id)}`;
  }
  return insertRow(sql, tx, row, condition, true);
}

/**
 * Inserts a row. Its id is assigned under the key's lock, so a key's ids increase in commit order. Only the
 * application's own transactions send NOTIFY, because it serialises commits, and the transport already knows when a
 * handler commits. Returns false if the SQL `condition` kept the row out.
 */
export async function insertRow(
  sql: Sql,
  tx: unknown,
  { message, key }: NewRow,
  condition: string | undefined,
  notifies = false,
): Promise<boolean> {
  const { tables, service, channel, now } = sql;
  const params = [service, ...columnsOf(message)];
  if (key !== undefined) params.push(toStoredKey(key), lockOf(sql, key));
  const rows = await sql.query(
    `insert into ${tables.outbox} (service, message_id, subject, headers, data, created_at, key)
     select $1::text, $2::text, $3::text, $4::text, decode($5::text, 'base64'), ${now},
       ${key === undefined ? 'null' : '$6::text from (select pg_advisory_xact_lock($7::text::bigint)) as locked'}
     ${condition ? `where ${condition} returning ${notifies ? `pg_notify('${channel}', '${OUTBOX_NOTIFICATION}')` : 'id'}::text` : ''}`,
    params,
    tx,
  );
  return !condition || rows.length > 0;
}

/**
 * Inserts rows of a handler's transaction in one statement, with ids in their order. It first locks their keys in a fixed
 * order, so that two such statements cannot deadlock.
 */
export async function insertSeveralRows(
  sql: Sql,
  tx: unknown,
  rows: readonly NewRow[],
  condition: string | undefined,
): Promise<boolean> {
  const { tables, service, now } = sql;
  const locks = new Set(rows.flatMap(({ key }) => (key === undefined ? [] : lockOf(sql, key))));
  const values = rows.map(({ message, key }) => [...columnsOf(message), key === undefined ? null : toStoredKey(key)]);
  const inserted = await sql.query(
    `with locked as materialized (select count(pg_advisory_xact_lock(lock)) from unnest($2::text::bigint[]) as lock)
     insert into ${tables.outbox} (service, message_id, subject, headers, data, created_at, key)
     select $1::text, value->>0, value->>1, value->>2, decode(value->>3, 'base64'), ${now}, value->>4
     from locked, jsonb_array_elements($3::text::jsonb) with ordinality
     ${condition ? `where ${condition} order by ordinality returning id::text` : 'order by ordinality'}`,
    [service, `{${[...locks].sort().join()}}`, JSON.stringify(values)],
    tx,
  );
  return !condition || inserted.length > 0;
}

function columnsOf(message: Outgoing): string[] {
  const { id, headers, data } = message;
  return [toStored(id), toStored(rowSubjectOf(message)), JSON.stringify([...headers]), toBase64(data)];
}

function lockOf({ settings, service }: Sql, key: string): string {
  return lockKey('key', settings.schema, service, key);
}

/**
 * Takes the service's relay lock until the transaction ends, and returns the milliseconds until a deferred row is due.
 * Returns `undefined` if another relay holds the lock.
 */
export async function tryLockRelay(sql: Sql, tx: unknown): Promise<{ retryIn: number } | undefined> {
  const { tables, service, settings } = sql;
  // The planner settings are needed because a queue's statistics are always stale. With those, the planner would sort
  // the whole backlog for each batch.
  const [lock] = await sql.query<{ locked: string; retry_in: string | null; read_only: string }>(
    `select pg_try_advisory_xact_lock(${lockKey('relay', settings.schema, service)})::text as locked,
       (select ${sql.until('retry_at')} from ${tables.outbox}
        where service = $1::text and retry_at is not null order by retry_at limit 1) as retry_in,
       current_setting('transaction_read_only') as read_only,
       set_config('idle_in_transaction_session_timeout', '${FROZEN_RELAY_TIMEOUT}', true) as a,
       set_config('enable_seqscan', 'off', true) as b, set_config('enable_bitmapscan', 'off', true) as c,
       set_config('jit', 'off', true) as d`,
    [service],
    tx,
  );
  // On a read-only connection, the relay would keep republishing rows that it cannot mark as sent. This update fails
  // there, and PostgreSQL's own error makes the adapter drop the connection.
  if (lock!.read_only === 'on') await sql.query(`update ${tables.outbox} set sent_at = null where false`, [], tx);
  return lock!.locked === 'true' ? { retryIn: Number(lock!.retry_in ?? Infinity) } : undefined;
}

/** Reads one batch: the oldest fresh rows, or the deferred rows that have been due longest. */
export async function readRows(sql: Sql, tx: unknown, kind: 'fresh' | 'due'): Promise<OutboxRow[]> {
  const { tables, service, now } = sql;
  const [condition, order] =
    kind === 'fresh'
      ? ['sent_at is null and retry_at is null', 'service, id']
      : [`retry_at <= ${now}`, 'service, retry_at'];
  type Row = Record<'row' | 'subject' | 'headers' | 'data' | 'attempts' | 'behind', string> & { key: string | null };
  // The query uses BETWEEN. With `service =`, the primary key also has the right order, and the planner would scan it
  // past every sent row.
  const rows = await sql.query<Row>(
    `select id::text as row, key, subject, headers, encode(data, 'base64') as data, attempts::text,
       (select id from ${tables.outbox} earlier where earlier.key = batch.key and earlier.service = $1::text
          and earlier.id < batch.id and num_nonnulls(earlier.key, earlier.retry_at) = 2 limit 1)::text as behind
     from (
       select *, sum(octet_length(data) + octet_length(headers))
         over (order by ${order} rows between unbounded preceding and 1 preceding) as bytes_before
       from ${tables.outbox} where service between $1::text and $1::text and ${condition}
       order by ${order} limit ${BATCH_ROWS}
     ) batch where coalesce(bytes_before, 0) < ${BATCH_BYTES}`,
    [service],
    tx,
  );
  return rows.map(({ row, key, subject, attempts, behind, headers, data }) => ({
    row,
    key,
    subject: shownText(subject),
    message: toMessage(subject, headers, data),
    attempts: Number(attempts),
    wasDeferred: kind === 'due',
    isBehind: behind !== null,
  }));
}

function toMessage(storedSubject: string, storedHeaders: string, base64: string): Outgoing | Error {
  try {
    const rowSubject = readSubject(storedSubject);
    const isTimer = rowSubject.startsWith(TIMER_ROW_PREFIX);
    const subject = isTimer ? rowSubject.slice(TIMER_ROW_PREFIX.length) : rowSubject;
    const problem = publishSubjectProblem(subject);
    if (problem) return new Error(`its \`subject\` column is corrupt: ${problem}`);
    const headers = readHeaders(storedHeaders);
    const timing = isTimer ? timerTimingOf(headers) : undefined;
    if (isTimer && !timing) return new Error('its `headers` column is corrupt: it describes no timer');
    const data = Buffer.from(base64, 'base64');
    const size = data.length + headerBytes(headers);
    return { subject, id: headers.get(MESSAGE_ID), idIsOurs: true, headers, data, size, timing };
  } catch (error) {
    return toError(error);
  }
}

/**
 * Returns how long rows have waited, or `undefined` if none waits. A single failing row counts only once its retry is
 * overdue, because its backoff says nothing about the relay. At most one batch of deferred rows is read. If there are
 * more, they are assumed to be arbitrarily old.
 */
export async function readWait(sql: Sql): Promise<Wait | undefined> {
  const { outbox } = sql.tables;
  const [wait] = await sql.query<Record<'since' | 'sent' | 'row' | 'error', string | null>>(
    `with deferred as (
       select id, created_at, retry_at, error from ${outbox} where service = $1::text and retry_at is not null
       order by retry_at limit ${BATCH_ROWS}
     )
     select ${sql.until('waiting.since')} as since, ${sql.until('sent.at')} as sent, failed.id::text as row, failed.error
     from (select least(
         (select created_at from ${outbox} where service between $1::text and $1::text
            and sent_at is null and retry_at is null order by service, id limit 1),
         (select case count(*) when 1 then min(retry_at) when ${BATCH_ROWS} then '-infinity' else min(created_at) end from deferred)
       ) as since) waiting
       cross join (select max(sent_at) as at from ${outbox} where service = $1::text and sent_at is not null) sent
       left join (select id, error from deferred where error is not null order by retry_at desc limit 1) failed on true`,
    [sql.service],
  );
  const { since, sent, row, error } = wait!;
  if (since === null || Number(since) > 0) return undefined;
  return {
    millis: Math.max(0, -Math.max(Number(since), Number(sent ?? -Infinity))),
    lastFailure: row === null ? undefined : { row, error: shownText(error!) },
  };
}

/** Marks rows as sent or deferred. When a deferred row has been sent, the other rows of its key become fresh again. */
export async function markRows(
  sql: Sql,
  tx: unknown,
  sent: readonly OutboxRow[],
  deferrals: readonly Deferral[],
): Promise<void> {
  const { tables, service, now } = sql;
  if (sent.length > 0) {
    await sql.query(
      `update ${tables.outbox} set sent_at = ${now}, retry_at = null where id = any($1::text::bigint[])`,
      [`{${sent.map(({ row }) => row).join()}}`],
      tx,
    );
  }
  if (deferrals.length > 0) {
    await sql.query(
      `update ${tables.outbox} o set retry_at = ${sql.after('d.delay')}, error = coalesce(d.error, o.error),
         attempts = attempts + (d.error is not null)::int
       from json_to_recordset($1::text::json) as d("row" bigint, delay float8, error text) where o.id = d."row"`,
      [JSON.stringify(deferrals.map(({ error, ...rest }) => ({ ...rest, error: error && toStored(error) })))],
      tx,
    );
  }
  const freedKeys = sent.flatMap(({ key, wasDeferred }) => (wasDeferred && key !== null ? key : []));
  if (freedKeys.length > 0) {
    await sql.query(
      `update ${tables.outbox} set retry_at = null
       where service = $1::text and num_nonnulls(key, retry_at) = 2
         and key = any(array(select json_array_elements_text($2::text::json)))`,
      [service, JSON.stringify(freedKeys)],
      tx,
    );
  }
}
