import type { HeldMessage } from '../../core/delivery/held-message.js';
import { checkedKey } from '../idempotency/interceptor.js';
import type { Sql } from './sql.js';
import { toStoredKey, toStoredOwnKey } from './stored-text.js';
import type { SqlRoute } from './transactional.js';

/** The inbox rows of one message, or of one batch. */
export interface InboxRows {
  readonly consumer: string;
  readonly epoch: number;
  /** At least one, and all different. */
  readonly keys: readonly string[];
}

/** What the row of an ordered handler's message carries, for the database to check at the commit. A batch has none. */
export interface Fencing {
  readonly partition: number;
  readonly token: number;
}

/** The rows that a transaction has inserted. */
export interface Inserted {
  readonly transactionId: string;
  /** The `ctid` of each row, by its key. */
  readonly locations: ReadonlyMap<string, string>;
}

/** Returns the key of a message's row. It throws if the handler's own key function fails. */
export function inboxKey({ options }: SqlRoute, held: HeldMessage): string {
  const ownKey = options.idempotency?.key;
  return ownKey ? toStoredOwnKey(checkedKey(ownKey(held))) : toStoredKey(held.id);
}

/**
 * Inserts the rows that do not exist, in one statement, and returns `undefined` if all exist. It waits for up to `wait`
 * milliseconds for each open transaction that has one of the rows. The statement restores the connection's own lock
 * timeout for the handler.
 */
export async function insertRows(
  sql: Sql,
  tx: unknown,
  { consumer, epoch, keys }: InboxRows,
  wait: number,
  fencing?: Fencing,
): Promise<Inserted | undefined> {
  const { tables, service, now } = sql;
  const bounded = `with bounded as materialized (
    select current_setting('lock_timeout') as before, set_config('lock_timeout', '${wait}', true)
  )`;
  const restore = `set_config('lock_timeout', (select before from bounded), true), txid_current()::text as id`;
  // One row has a simpler statement, because planning takes much of the time of a short transaction.
  if (keys.length === 1) {
    const [row] = await sql.query<{ id: string; location: string }>(
      `${bounded}
       insert into ${tables.inbox} (service, consumer, epoch, message_id, consumed_at, partition, fencing_token)
       select $1::text, $2::text, ${epoch}, $3::text, ${now}, nullif($4::text, '')::int, nullif($5::text, '')::bigint
       from bounded on conflict do nothing returning ctid::text as location, ${restore}`,
      [service, consumer, keys[0]!, String(fencing?.partition ?? ''), String(fencing?.token ?? '')],
      tx,
    );
    return row && { transactionId: row.id, locations: new Map([[keys[0]!, row.location]]) };
  }
  // Every worker inserts in the same order, so that batches which overlap cannot deadlock.
  const [row] = await sql.query<{ id: string; locations: string }>(
    `${bounded}, inserted as (
       insert into ${tables.inbox} (service, consumer, epoch, message_id, consumed_at)
       select $1::text, $2::text, ${epoch}, key, ${now} from bounded, json_array_elements_text($3::text::json) as key
       order by key collate "C" on conflict do nothing returning array[message_id, ctid::text] as pair
     )
     select json_agg(pair)::text as locations, ${restore} from inserted having count(*) > 0`,
    [service, consumer, JSON.stringify(keys)],
    tx,
  );
  return row && { transactionId: row.id, locations: new Map(JSON.parse(row.locations) as [string, string][]) };
}

/**
 * Deletes rows that one transaction has inserted, from inside it or after it has ended. It never deletes a row that
 * another transaction has written since. Returns true if there was a row.
 */
export async function deleteRows(
  sql: Sql,
  tx: unknown,
  { transactionId, locations }: Inserted,
  keys: readonly string[] = [...locations.keys()],
): Promise<boolean> {
  // The rows are found by location. With stale statistics, a search by key would read the consumer's whole inbox.
  // `xmin` alone is not enough: it is another number if the adapter runs its work inside a savepoint.
  const deleted = await sql.query(
    `delete from ${sql.tables.inbox} where ctid = any($1::text::tid[])
       and (xmin::text::bigint = $2::text::bigint % ${2 ** 32} or txid_current_if_assigned() = $2::text::bigint)
     returning message_id`,
    [`{${keys.map((key) => `"${locations.get(key)!}"`).join()}}`, transactionId],
    tx,
  );
  return deleted.length > 0;
}
