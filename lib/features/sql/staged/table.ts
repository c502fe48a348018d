import type { Message } from '../../../broker/broker.js';
import type { Delivery } from '../../../core/delivery/delivery.js';
import { ATTEMPT_RECORD, type AttemptRecord } from '../../../core/retries/attempt-store.js';
import { parse } from '../../../util/shape.js';
import { digest } from '../../../util/text.js';
import { explained, type Sql } from '../sql.js';
import { readHeaders, readSubject, shownText } from '../stored-message.js';
import { toBase64, toStored, toStoredKey } from '../stored-text.js';

/** A row as one processor claimed it. */
export interface StagedMessage extends Message {
  readonly epoch: number;
  readonly key: string;
  readonly record: AttemptRecord | undefined;
}

type Column = 'epoch' | 'key' | 'stream' | 'sequence' | 'stored_at' | 'subject' | 'headers' | 'data' | 'deliveries';
type Row = Record<Column, string> & { attempts: string | null };

/**
 * One consumer's staged messages. A claim is committed before the handler runs, so that a crash leaves a trace. It
 * lasts until `due_at`, and increments `deliveries`, which stops an earlier claimant from changing the row.
 */
export class StagedTable {
  /** The payload of the notification that announces new rows. */
  readonly notification: string;
  private readonly table: string;
  private readonly isOurs = 's.service = $1::text and s.consumer = $2::text';
  /** The same rows as `isOurs`, with the condition that lets the planner use the index on `due_at`. */
  private readonly isQueued = `${this.isOurs} and s.sequence >= 0`;

  constructor(
    private readonly sql: Sql,
    private readonly consumer: string,
  ) {
    this.table = sql.tables.staged;
    this.notification = digest(16, consumer);
  }

  /** Returns for each message whether it was new: not staged, not consumed, and the first with its id in the batch. */
  async insert(messages: readonly Delivery[]): Promise<boolean[]> {
    const { tables, channel, now } = this.sql;
    const rows = messages.map(({ epoch, id, stream, sequence, storedAt, subject, headers, data }) => ({
      epoch,
      key: toStoredKey(id),
      stream,
      sequence,
      stored_at: storedAt,
      subject: toStored(subject),
      headers: JSON.stringify([...headers]),
      data: toBase64(data),
    }));
    // Rows are inserted in key order, so that two receivers with the same messages cannot deadlock.
    const statement = `insert into ${this.table}
         (service, consumer, epoch, message_id, stream, sequence, stored_at, subject, headers, data, received_at, due_at)
       select $1::text, $2::text, epoch, key, stream, sequence, stored_at, subject, headers, decode(data, 'base64'),
         ${now}, ${now}
       from json_to_recordset($3::text::json)
         as m(epoch int, key text, stream text, sequence bigint, stored_at bigint, subject text, headers text, data text)
       where (select 1 from ${tables.inbox} s where ${this.isOurs} and (s.epoch, s.message_id) = (m.epoch, m.key)) is null
       order by epoch, key collate "C", sequence
       on conflict do nothing
       returning message_id as key, pg_notify('${channel}', '${this.notification}')::text`;
    const params = [this.sql.service, this.consumer, JSON.stringify(rows)];
    // This needs an explicit transaction, because the messages are acked next. A single statement would not be
    // committed on a connection that other code left in a transaction.
    const inserted = await this.sql.transaction((tx) => this.sql.query<{ key: string }>(statement, params, tx));
    const fresh = new Set(inserted.map(({ key }) => key));
    return rows.map(({ key }) => fresh.delete(key));
  }

  async count(limit: number): Promise<number> {
    const [row] = await this.query<{ count: string }>(
      `select count(*)::text as count from (select from ${this.table} s where ${this.isQueued} limit ${limit}) counted`,
    );
    return Number(row!.count);
  }

  /**
   * Claims due rows, until there are `count` or they reach `bytes`. A corrupt row is reported and left out. It stays
   * claimed, so it is read again when the claim expires.
   */
  async claim(count: number, bytes: number, duration: number): Promise<StagedMessage[]> {
    const rows = await this.query<Row>(
      `update ${this.table} set deliveries = deliveries + 1, due_at = ${this.sql.after(String(duration))}
       where ctid = any(array(
         select id from (
           select id, sum(size) over (order by due_at, sequence, id) - size as before from (
             select ctid as id, due_at, sequence, octet_length(data) + octet_length(headers) as size
             from ${this.table} s where ${this.isQueued} and due_at <= ${this.sql.now}
             order by due_at, sequence limit ${count} for update skip locked
           ) due
         ) sized where before < ${bytes}
       ))
       returning epoch::text, message_id as key, stream, sequence::text, stored_at::text, subject, headers,
         encode(data, 'base64') as data, deliveries::text, attempts`,
    );
    return rows.flatMap((row) => this.read(row)).sort((a, b) => a.sequence - b.sequence);
  }

  /** Returns the milliseconds until a row can be claimed. */
  async nextDue(): Promise<number> {
    const [row] = await this.query<{ millis: string }>(
      `select ${this.sql.until('due_at')} as millis from ${this.table} s where ${this.isQueued} order by due_at limit 1`,
    );
    return Number(row?.millis ?? Infinity);
  }

  async postpone(changes: readonly { message: StagedMessage; delay: number }[]): Promise<void> {
    const rows = changes.map(({ message: { epoch, key, deliveryCount }, delay }) => ({
      epoch,
      key,
      claim: deliveryCount,
      delay,
    }));
    await this.query(
      `update ${this.table} s set due_at = ${this.sql.after('c.delay')}
       from json_to_recordset($3::text::json) as c(epoch int, key text, claim int, delay float8)
       where ${this.isOurs} and (s.epoch, s.message_id) = (c.epoch, c.key) and s.deliveries = c.claim`,
      JSON.stringify(rows),
    );
  }

  async remove(messages: readonly StagedMessage[]): Promise<void> {
    for (const epoch of new Set(messages.map((message) => message.epoch))) {
      await this.query(
        `delete from ${this.table} s where ${this.isOurs} and s.epoch = ${epoch}
           and s.message_id = any(array(select json_array_elements_text($3::text::json)))`,
        JSON.stringify(messages.flatMap((message) => (message.epoch === epoch ? message.key : []))),
      );
    }
  }

  async writeRecord({ epoch, key, deliveryCount }: StagedMessage, record: AttemptRecord): Promise<void> {
    await this.query(
      `update ${this.table} s set attempts = $4::text
       where ${this.isOurs} and s.epoch = ${epoch} and s.message_id = $3::text and s.deliveries = ${deliveryCount}`,
      key,
      JSON.stringify(record),
    );
  }

  private read(row: Row): StagedMessage | [] {
    const report = (phrase: string, cause: unknown): void =>
      this.sql.context.notifier.report(
        explained(`The row of ${this.table} for sequence ${row.sequence} of ${row.stream} ${phrase}`, cause),
        { source: 'inbox', consumer: this.consumer, subject: shownText(row.subject), sequence: Number(row.sequence) },
      );
    const record = row.attempts === null ? undefined : parse<AttemptRecord>(row.attempts, ATTEMPT_RECORD.shape);
    if (row.attempts !== null && !record) report('has its attempt count reset', 'its `attempts` column is corrupt');
    try {
      return toMessage(row, record);
    } catch (error) {
      report('cannot run until you fix or delete it', error);
      return [];
    }
  }

  private query<R>(text: string, ...params: string[]): Promise<R[]> {
    return this.sql.query(text, [this.sql.service, this.consumer, ...params]);
  }
}

function toMessage(row: Row, record: AttemptRecord | undefined): StagedMessage {
  const data = Buffer.from(row.data, 'base64');
  return {
    epoch: Number(row.epoch),
    key: row.key,
    record,
    stream: row.stream,
    sequence: Number(row.sequence),
    storedAt: row.stored_at,
    // `time` only distinguishes messages. It includes the epoch, because the same message in another epoch is different
    // work.
    time: Number(row.stored_at) + Number(row.epoch) * 1e6,
    subject: readSubject(row.subject),
    headers: readHeaders(row.headers),
    data,
    size: data.length + row.headers.length,
    deliveryCount: Number(row.deliveries),
    deliverySequence: 0,
  };
}
