import * as check from '../../util/check.js';

// All of this is stored in users' databases, and described in docs/formats.md. A released migration never changes.

/** @internal */
export const DEFAULT_SCHEMA = 'nest_jetstream';
/** @internal The error message with which a former owner's commit fails. */
export const FENCED = 'nest-jetstream: a later owner of the partition has committed';

/** @internal */
export const checkSchema = check.is(
  "a name of at most 63 letters, digits, '_' and '-'",
  (value) => typeof value === 'string' && /^[\w-]{1,63}$/.test(value),
);

/** @internal */
export type Tables = Record<'migrations' | 'inbox' | 'staged' | 'outbox' | 'fences', string>;

/**
 * @internal Returns the tables' names, qualified and quoted. An archive has its table's name followed by `_archive`.
 */
export function tablesIn(schema: string): Tables {
  const name = (table: string): string => `"${schema}".njs_${table}`;
  return {
    migrations: name('migrations'),
    inbox: name('inbox'),
    staged: name('staged'),
    outbox: name('outbox'),
    fences: name('fences'),
  };
}

function firstTables(schema: string, { migrations, inbox, staged, outbox, fences }: Tables): string[] {
  return [
    // CREATE SCHEMA IF NOT EXISTS needs the right to create schemas even when this one exists.
    `do $$ begin
  if not exists (select from pg_catalog.pg_namespace where nspname = '${schema}') then create schema "${schema}"; end if;
end $$`,
    `create table ${migrations} (
  version integer primary key,
  applied_at timestamptz not null default now()
)`,

    `create table ${inbox} (
  service text collate "C" not null,
  consumer text collate "C" not null,
  epoch integer not null,
  message_id text collate "C" not null,
  consumed_at timestamptz not null,
  partition integer,
  fencing_token bigint,
  primary key (service, consumer, epoch, message_id)
)`,
    `create index njs_inbox_consumed on ${inbox} (service, consumed_at)`,
    `create table ${inbox}_archive (like ${inbox})`,

    `create table ${fences} (
  service text not null,
  consumer text not null,
  partition integer not null,
  token bigint not null,
  primary key (service, consumer, partition)
)`,
    // The function runs inside COMMIT, so a worker cannot freeze with the lock between the check and the commit.
    `create function "${schema}".njs_fence() returns trigger language plpgsql as $$
declare
  newest bigint;
begin
  insert into ${fences} values (new.service, new.consumer, new.partition, new.fencing_token) on conflict do nothing;
  update ${fences} set token = new.fencing_token
    where (service, consumer, partition) = (new.service, new.consumer, new.partition) and token < new.fencing_token;
  select token into newest from ${fences}
    where (service, consumer, partition) = (new.service, new.consumer, new.partition) for share;
  if newest > new.fencing_token then raise exception '${FENCED}'; end if;
  return null;
end $$`,
    `create constraint trigger njs_fence after insert on ${inbox} deferrable initially deferred
  for each row when (new.fencing_token is not null) execute function "${schema}".njs_fence()`,

    `create table ${staged} (
  service text collate "C" not null,
  consumer text collate "C" not null,
  epoch integer not null,
  message_id text collate "C" not null,
  stream text not null,
  sequence bigint not null,
  stored_at bigint not null,
  subject text not null,
  headers text not null,
  data bytea not null,
  received_at timestamptz not null,
  due_at timestamptz not null,
  deliveries integer not null default 0,
  attempts text,
  primary key (message_id, service, consumer, epoch)
)`,
    // The condition is always true. It stops lookups by id from using this index while there are no statistics.
    `create index njs_staged_due on ${staged} (service, consumer, due_at, sequence) where sequence >= 0`,

    `create table ${outbox} (
  id bigint generated always as identity primary key,
  service text collate "C" not null,
  message_id text not null,
  key text collate "C",
  subject text not null,
  headers text not null,
  data bytea not null,
  created_at timestamptz not null,
  attempts integer not null default 0,
  error text,
  retry_at timestamptz,
  sent_at timestamptz
)`,
    `create index njs_outbox_fresh on ${outbox} (service, id) where sent_at is null and retry_at is null`,
    `create index njs_outbox_retry on ${outbox} (service, retry_at) where retry_at is not null`,
    // This condition must not imply that of njs_outbox_retry, which the planner would choose whenever both seem empty.
    `create index njs_outbox_held on ${outbox} (key, service, id) where num_nonnulls(key, retry_at) = 2`,
    `create index njs_outbox_sent on ${outbox} (service, sent_at) where sent_at is not null`,
    `create table ${outbox}_archive (like ${outbox})`,
  ];
}

const MIGRATIONS = [firstTables];

/** @internal */
export const SCHEMA_VERSION = MIGRATIONS.length;

/** @internal Returns the statements that migrate from version `from` to the newest. */
export function migrationStatements(schema: string, from: number): string[] {
  const tables = tablesIn(schema);
  return MIGRATIONS.slice(from).flatMap((migration, index) => [
    ...migration(schema, tables),
    `insert into ${tables.migrations} (version) values (${from + index + 1})`,
  ]);
}

/**
 * Returns the SQL that creates or updates the transport's tables, for your own migration tool and `migrate: false`. Run
 * it in one transaction. Copy the text into your migration, because a later release returns more statements.
 *
 * @param options `from` is the version that the tables have now. The default, 0, means that there are none.
 */
export function migrationSql(options: { schema?: string; from?: number } = {}): string {
  const problems = check.object({ schema: checkSchema, from: check.wholeNumber(0) })(options, '');
  if (problems.length > 0) throw new TypeError(`migrationSql: ${problems.join(' ')}`);
  const statements = migrationStatements(options.schema ?? DEFAULT_SCHEMA, options.from ?? 0);
  return statements.map((statement) => `${statement};\n`).join('\n');
}
